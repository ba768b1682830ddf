"""Decides which keys may sign for an agent, and verifies signatures (ruling 10)."""

from collections.abc import Iterable
from hashlib import sha256

from ecp_tools.model import DER_PREFIX, PublicKey
from ecp_tools.protocol.canonical import utf8


class Keyring:
    """The keys that the user trusts."""

    def __init__(self, keys: Iterable[PublicKey]) -> None:
        self._own: dict[str, list[bytes]] = {}
        self._unbound: list[bytes] = []
        for key in keys:
            for agent in _owners(key):
                self._own.setdefault(agent, []).append(key.raw)
            if key.bound_to is None:
                self._unbound.append(key.raw)

    def keys_for(self, agent: str) -> list[bytes]:
        """Return the keys that may sign for an agent."""
        return self._own.get(agent) or ([] if agent.startswith("did:") else self._unbound)


def is_signed_by(key: bytes, signature: str, chain_hash: str) -> bool:
    """Say whether the key made `signature`, with or without its prefix, over the hash's text."""
    # Loading libsodium would slow the start of every run without keys.
    from nacl.exceptions import BadSignatureError
    from nacl.signing import VerifyKey

    try:
        VerifyKey(key).verify(utf8(chain_hash), bytes.fromhex(signature.removeprefix("ed25519:")))
    except (BadSignatureError, ValueError):
        return False
    return True


def _owners(key: PublicKey) -> set[str]:
    # The SDKs derive a DID from the key's hex text, which in TypeScript is of the DER form.
    texts = (key.raw.hex(), (DER_PREFIX + key.raw).hex())
    dids = {"did:ecp:" + sha256(text.encode()).hexdigest()[:32] for text in texts}
    return {*dids, *key.identity, *([key.bound_to] if key.bound_to else [])}
