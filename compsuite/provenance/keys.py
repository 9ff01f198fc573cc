"""Ed25519 keys: making them, loading them, and signing and checking SEAL lines."""

import base64
import hashlib
import hmac
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from compsuite.config.model import Seal
from compsuite.errors import UsageError
from compsuite.provenance.inputs import read_input
from compsuite.records.fields import Record

MAX_KEY_BYTES = 16 << 10
_SIGNATURE = b',"signature":"'
_END = b'"}\n'
_KEYED_HASH_LABEL = b"compsuite keyed hash"


class Keys(NamedTuple):
    """The key that signs new commits, and the public keys whose commits are trusted."""

    private: Ed25519PrivateKey
    trusted: list[str]
    """Public keys as a SEAL spells them, oldest first. The last is that of `private`."""

    def sign(self, unsigned: bytes) -> bytes:
        """Complete a SEAL line that lacks its signature and its closing brace."""
        return unsigned + _SIGNATURE + base64.b64encode(self.private.sign(unsigned)) + _END

    def keyed_hash(self, data: bytes) -> str:
        """Return the HMAC-SHA-256 of the data, under a key derived from the private key.

        Without the private key, nobody can test a guess of the data against it.
        """
        key = hmac.digest(self.private.private_bytes_raw(), _KEYED_HASH_LABEL, "sha256")
        return hmac.digest(key, data, "sha256").hex()


def is_signed(line: bytes, key: str) -> bool:
    """Whether a SEAL line ends in a valid signature by this key, in its one canonical spelling."""
    unsigned, _, rest = line.rpartition(_SIGNATURE)
    try:
        signature = base64.b64decode(rest.removesuffix(_END), validate=True)
        Ed25519PublicKey.from_public_bytes(base64.b64decode(key)).verify(signature, unsigned)
    except (ValueError, InvalidSignature):
        return False
    return rest == base64.b64encode(signature) + _END


def load_keys(seal: Seal, reads: list[Record]) -> Keys:
    """Load the signing key and the previous public keys, and add their READ records to `reads`."""
    private = load_private(seal.key, reads)
    current = key_text(private.public_key())
    previous = [key_text(load_public(path, reads)) for path in seal.previous_keys]
    return Keys(private, [*(key for key in previous if key != current), current])


def load_private(path: str, reads: list[Record]) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(read_input(path, "key", MAX_KEY_BYTES, reads), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    raise UsageError(
        f"{path}: not an unencrypted Ed25519 private key in PEM. Restore it, or correct seal.key."
    )


def load_public(path: str, reads: list[Record]) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(read_input(path, "key", MAX_KEY_BYTES, reads))
        if isinstance(key, Ed25519PublicKey):
            return key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise UsageError(f"{path}: not an Ed25519 public key in PEM. Give a .pub file that `init` made.")


def new_private() -> Ed25519PrivateKey:
    return Ed25519PrivateKey.generate()


def private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def public_pem(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def key_text(key: Ed25519PublicKey) -> str:
    """A public key as a SEAL spells it: its raw bytes in base64."""
    return base64.b64encode(key.public_bytes_raw()).decode()


def fingerprint(key: str) -> str:
    """The SHA-256 of a key from `key_text`, by which messages name it."""
    return hashlib.sha256(base64.b64decode(key)).hexdigest()
