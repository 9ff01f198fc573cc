"""Public keys, and the signature on a SEAL."""

import base64
import hashlib
import re

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from compsuite.verify.report import BadRequest

KEY_FILE_BYTES = 1 << 16
# An Ed25519 SubjectPublicKeyInfo is these bytes and then the raw key (RFC 8410).
_DER_PREFIX = bytes.fromhex("302a300506032b6570032100")
_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----")
_ENDING = re.compile(rb',"signature":"([A-Za-z0-9+/]{86}==)"\}\n')
_ENDING_BYTES = 105


def load_key(path: str) -> bytes:
    """The raw key in a PEM file."""
    try:
        with open(path, "rb") as file:
            match = _PEM.search(file.read(KEY_FILE_BYTES))
    except OSError as error:
        raise BadRequest(f"cannot read the key {path}: {error.strerror}. Name it with --key.") from None
    der = _decode(b"".join(match[1].split()).decode("latin-1")) if match else b""
    if not der.startswith(_DER_PREFIX) or len(der) != len(_DER_PREFIX) + 32:
        raise BadRequest(f"{path} is not an Ed25519 public key in PEM. Give the .pub file, such as seal.pub.")
    return der[len(_DER_PREFIX) :]


def as_pem(key: bytes) -> bytes:
    return b"-----BEGIN PUBLIC KEY-----\n%b\n-----END PUBLIC KEY-----\n" % base64.b64encode(_DER_PREFIX + key)


def fingerprint(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def signer_of(line: bytes, claimed: str) -> bytes | None:
    """The key that a SEAL line names, if the line's signature holds under it."""
    ending = _ENDING.fullmatch(line[-_ENDING_BYTES:])
    if not ending:
        return None
    key = _decode(claimed)
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(_decode(ending[1].decode()), line[:-_ENDING_BYTES])
    except (InvalidSignature, ValueError):
        return None
    return key


def _decode(text: str) -> bytes:
    """Empty unless the text is canonical: the spare bits of base64 are not signed, and could be changed."""
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        return b""
    return raw if base64.b64encode(raw).decode() == text else b""
