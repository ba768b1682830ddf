"""Reads keys from identity files, PEM and hex. No message shows any part of a private key."""

import base64
import json
import os
import re
from pathlib import Path

from ecp_tools.model.actions import DER_PREFIX, MAX_RECORD_BYTES, PublicKey
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.reading.files import StrPath, read_text, user_path

# In order of precedence: a migrated Python identity signs with the first (ruling 10).
_KEY_FIELDS = ("crypto_pub_key", "pub_key", "public_key")
_KEY_BYTES = 32
_HEX = r"(?:[0-9a-fA-F]{2}){16,}"
_PEM = r"-----BEGIN PUBLIC KEY-----\s*([A-Za-z0-9+/]{59}=)\s*-----END PUBLIC KEY-----"
# The first 21 characters are PKCS #8's header for an Ed25519 key (RFC 8410, section 7).
_PRIVATE_PEM = r"-----BEGIN PRIVATE KEY-----\s*(MC4CAQAwBQYDK2VwBCIEI[A-Za-z0-9+/]{43})\s*-----END"
_FORMS = "an SDK's identity.json, a PEM public key or 64 hex digits"


def load_key(given: StrPath) -> PublicKey:
    """Read `KEY` or `AGENT=KEY`, where KEY is a file or hex."""
    if not (text := os.fspath(given)):
        raise InvalidValueError("a key is empty. Is a variable not set?")
    # Both agents and paths can hold "=", so try every place.
    splits = [(text[: m.start()], text[m.end() :]) for m in re.finditer("=", text) if m.start()]
    for agent, key in [(None, text), *splits]:
        if re.fullmatch(_HEX, key):
            return _parse(key, "the hex key")._replace(bound_to=agent)
        if key.lstrip().startswith(("-----", "{")):
            return _parse(key, "the key text")._replace(bound_to=agent)
        if key and os.path.exists(file := user_path(key)):  # noqa: PTH110 - it takes any text
            return _parse(_read(Path(file)), key)._replace(bound_to=agent)
    raise EcpError(f"cannot read the key {_safe_to_show(text)}: no such file. A key is {_FORMS}")


def load_signing_key(given: StrPath) -> bytes:
    """Return the 32 bytes of a private key in PEM, which is given as its file or as its text."""
    text, name = os.fspath(given), "the signing key"
    if "-----" not in text:
        if not os.path.exists(file := user_path(text)):  # noqa: PTH110 - it takes any text
            raise EcpError(f"cannot read the signing key {_safe_to_show(text)}: no such file")
        text, name = _read(Path(file)), text
    # A secret store may have put the lines together, with spaces or with "\n".
    if match := re.search(_PRIVATE_PEM, text.replace("\\n", "\n")):
        return base64.b64decode(match[1])[-_KEY_BYTES:]
    if "ENCRYPTED" in text:
        raise EcpError(f"{name} is encrypted; `openssl pkey -in KEY.pem` prints it decrypted")
    what = "a public key" if "PUBLIC KEY" in text else "not an Ed25519 private key in PEM"
    raise EcpError(f"{name} is {what}; `openssl genpkey -algorithm ed25519` makes a private one")


def _safe_to_show(path: str) -> str:
    return "given" if re.search(r"[0-9A-Za-z+]{32}|MC4CAQAw", path) else path


def _read(path: Path) -> str:
    return read_text(path, MAX_RECORD_BYTES).decode(errors="replace")


def _parse(text: str, name: str) -> PublicKey:
    text = text.strip()
    if text.startswith("{"):
        return _parse_identity(text, name)
    if re.fullmatch(_HEX, text):
        return PublicKey(_raw_key(bytes.fromhex(text), name))
    if match := re.search(_PEM, text):
        return PublicKey(_raw_key(base64.b64decode(match[1]), name))
    if "PRIVATE KEY" in text:
        raise EcpError(f"{name} is a private key; pass the public one (openssl pkey -pubout)")
    raise EcpError(f"{name} is not an Ed25519 public key: expected {_FORMS}")


def _parse_identity(text: str, name: str) -> PublicKey:
    try:
        identity = json.loads(text)
    except (ValueError, RecursionError):
        identity = None  # raised below, since this exception holds the private key's text
    if identity is None:
        raise EcpError(f"{name} is not valid JSON, so it cannot be an identity file")
    key = next((identity[field] for field in _KEY_FIELDS if identity.get(field)), None)
    if not isinstance(key, str) or not re.fullmatch(_HEX, key):
        raise EcpError(f"{name} has no hex key in any of {', '.join(_KEY_FIELDS)}")
    names = (identity.get("did"), identity.get("agent_id"))
    agents = tuple(agent for agent in names if isinstance(agent, str))
    return PublicKey(_raw_key(bytes.fromhex(key), name), agents)


def _raw_key(key: bytes, name: str) -> bytes:
    raw = key.removeprefix(DER_PREFIX)
    if len(raw) != _KEY_BYTES:
        raise EcpError(f"{name} is not an Ed25519 public key: expected {_FORMS}")
    return raw
