"""Decides which keys may sign for an agent (ruling 10), and signs and verifies with Ed25519."""

import base64
import json
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple, TypedDict, TypeGuard

from ecp_tools.model.actions import DER_PREFIX, PublicKey
from ecp_tools.model.findings import quote
from ecp_tools.model.text import some_names
from ecp_tools.protocol.canonical import utf8
from ecp_tools.protocol.dialects import UNSIGNED


class Keyring:
    """The keys that the user trusts."""

    def __init__(self, keys: Iterable[PublicKey]) -> None:
        self.keys = tuple(keys)
        self._own: dict[str, list[bytes]] = {}
        self._unbound: list[bytes] = []
        for key in self.keys:
            for agent in _owners(key):
                self._own.setdefault(agent, []).append(key.raw)
            if key.bound_to is None:
                self._unbound.append(key.raw)

    def keys_for(self, agent: str) -> list[bytes]:
        """Return the keys that may sign for an agent."""
        return self._own.get(agent) or ([] if agent.startswith("did:") else self._unbound)

    def why_not_signed(self, agent: str, signature: str, signed_hash: str) -> str | None:
        """Say why no key that may sign for the agent made this signature, unless one did."""
        if not (keys := self.keys_for(agent)):
            return self.why_no_key_for(agent)
        if any(is_signed_by(key, signature, signed_hash) for key in keys):
            return None
        return f"was not made by a key given for agent {quote(agent)}; {_derived_dids(keys)}"

    def why_no_key_for(self, agent: str) -> str:
        """Say that no key may sign for an agent, and whose keys they are."""
        whose = _derived_dids([key.raw for key in self.keys])
        return f"none of the given keys may sign for agent {quote(agent)}; {whose}"


def is_signature(value: object) -> TypeGuard[str]:
    """Say whether the value of a `sig` field claims to be a signature."""
    return isinstance(value, str) and value not in ("", UNSIGNED)


def is_signed_by(key: bytes, signature: str, signed_hash: str) -> bool:
    """Say whether the key made `signature`, with or without its prefix, over the hash's text."""
    try:
        raw = bytes.fromhex(signature.removeprefix("ed25519:"))
    except ValueError:
        return False
    return verifies(key, raw, utf8(signed_hash))


def verifies(key: bytes, signature: bytes, message: bytes) -> bool:
    """Say whether an Ed25519 key made a signature over a message."""
    # Loading libsodium would slow the start of every run without keys.
    from nacl.exceptions import BadSignatureError
    from nacl.signing import VerifyKey

    try:
        VerifyKey(key).verify(message, signature)
    except (BadSignatureError, ValueError):
        return False
    return True


def dids_of(key: bytes) -> list[str]:
    """Return the DID of section 4, and TypeScript's, which derives from the key's DER form."""
    texts = (key.hex(), (DER_PREFIX + key).hex())
    return ["did:ecp:" + sha256(text.encode()).hexdigest()[:32] for text in texts]


def _owners(key: PublicKey) -> set[str]:
    return {*dids_of(key.raw), *key.identity, *([key.bound_to] if key.bound_to else [])}


def _derived_dids(keys: list[bytes]) -> str:
    dids = some_names([dids_of(key)[0] for key in keys])
    return f"the key derives {dids}" if len(keys) == 1 else f"the keys derive {dids}"


class Envelope(NamedTuple):
    """A payload and its type, which the signatures cover together.

    This is DSSE, version 1: https://github.com/secure-systems-lab/dsse.
    """

    payload_type: str
    payload: bytes
    signatures: tuple[bytes, ...]

    def is_signed_by(self, keys: Iterable[bytes]) -> bool:
        """Say whether any of the keys made any of the signatures."""
        message = _pre_authentication_encoding(self.payload_type, self.payload)
        return any(verifies(key, each, message) for key in keys for each in self.signatures)


class _StoredSignature(TypedDict):
    sig: str


class _StoredEnvelope(TypedDict):
    payloadType: str
    payload: str
    signatures: list[_StoredSignature]


def write_envelope(payload_type: str, payload: bytes, private_key: bytes) -> str:
    """Sign a payload, and return the envelope as a line of JSON."""
    from nacl.signing import SigningKey

    key = SigningKey(private_key)
    signature = key.sign(_pre_authentication_encoding(payload_type, payload)).signature
    key_id = sha256(bytes(key.verify_key)).hexdigest()
    envelope = {
        "payloadType": payload_type,
        "signatures": [{"keyid": key_id, "sig": base64.b64encode(signature).decode()}],
        "payload": base64.b64encode(payload).decode(),
    }
    return json.dumps(envelope) + "\n"


def read_envelope(text: bytes) -> Envelope:
    """Read an envelope without verifying it. Raise ValueError if the text is none."""
    import msgspec  # only a seal repays its start-up

    stored = msgspec.json.decode(text, type=_StoredEnvelope)
    signatures = tuple(_from_base64(each["sig"]) for each in stored["signatures"])
    return Envelope(stored["payloadType"], _from_base64(stored["payload"]), signatures)


def _pre_authentication_encoding(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def _from_base64(text: str) -> bytes:
    """Decode the standard alphabet or the URL-safe one, since DSSE allows both."""
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
