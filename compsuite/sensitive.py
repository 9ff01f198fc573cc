"""Recognizing private keys and password hashes, by a file's name and by its content.

`[content]` keeps no version of such a file, unless a pattern names it exactly.
"""

import re

_KEY_NAME = r"id_(?:rsa|dsa|ecdsa|ed25519|xmss)(?:_sk)?|ssh_host_\w*key|secring\.gpg|privkey\w*\.pem"
_KEY_ENDING = r".*(?:\.(?:key|p8|p12|pk8|pfx|ppk|jks|keystore|keytab)|[-_.]key\.pem)"
_SHADOW_NAME = r"n?(?:g?shadow|opasswd)|master\.passwd"
# What editors, package managers and the shadow tools add to the name of a backup or a temporary file.
_COPY_ENDING = (
    r"[-+~#]|[-.][0-9]+|\.(?:bak|old|orig|new|save|tmp|edit|lock|sw[a-px]|dpkg-\w+|ucf-\w+|rpm\w+|pac\w+)"
)
# `mkstemp` adds six random characters, and systemd adds sixteen to a name that it starts with `.#`.
_SENSITIVE_NAME = re.compile(
    rf"[.#]*(?:{_KEY_NAME}|{_SHADOW_NAME})(?:{_COPY_ENDING}){{0,3}}(?:\.\w{{6}}|[0-9a-f]{{16}})?"
    rf"|{_KEY_ENDING}(?:{_COPY_ENDING}){{0,3}}",
    re.ASCII | re.IGNORECASE | re.DOTALL,
)

# Each item is a byte, a text and a pattern. The pattern is tried only if the file holds the byte and the
# text, which are faster to find.
_ANYWHERE = tuple(
    (ord(byte), text, re.compile(pattern))
    for byte, text, pattern in (
        # PEM, OpenSSH, OpenPGP and ssh.com. It may be a string inside JSON or YAML.
        ("K", b"PRIVATE KEY", rb"BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY"),
        ("K", b"AGE-SECRET-KEY-1", rb"AGE-SECRET-KEY-1\w{58}"),
        ("V", b"OpenVPN Static key V1", rb"BEGIN OpenVPN Static key"),
        ("L", b"client-key-data", rb"client-key-data\"?: *\"?LS0t"),  # A kubeconfig.
        ("K", b"PrivateKey", rb"PrivateKey *= *[A-Za-z0-9+/]{43}="),  # WireGuard.
    )
)
_AT_THE_START = re.compile(
    # DER: a sequence of a version and a number, a sequence or bytes, as in PKCS #1, #8, #12 and SEC 1.
    rb"\x30(?:[\x20-\x7f]|\x81.|\x82..)\x02\x01[\x00\x01\x03][\x02\x04\x30]"
    rb"|openssh-key-v1\x00|PuTTY-User-Key-File-|Private-key-format: v"  # The last is DNSSEC's.
    rb"|\([0-9]{2}:(?:protected-)?private-key"  # GnuPG.
    rb"|[\w.$-]{1,64}:[^:\s]{0,500}(?::[0-9]{0,10}){7}\n",  # The nine fields of shadow, whatever the hash.
    re.DOTALL,
)
_STARTS_WITH_ACCOUNT = re.compile(rb"[\w.$-]{1,64}:[^:\s]{0,500}:")
# A line of shadow or gshadow, or else of opasswd, that has a password's hash.
_LINE_WITH_HASH = re.compile(
    rb"(?m)^[\w.$-]{1,64}:(?:!{0,2}\$\w{1,12}\$[^:\s]{1,500}:|\d{1,10}:\d{1,4}:\$\w{1,12}\$)"
)


def has_sensitive_name(name: str) -> bool:
    """Whether a file name is that of a private key or a shadow file, or of a copy of one."""
    return _SENSITIVE_NAME.fullmatch(name) is not None


def has_sensitive_content(data: bytes) -> bool:
    """Whether a file's bytes hold a private key, or are those of a shadow file."""
    for byte, text, pattern in _ANYWHERE:
        if byte in data and text in data and pattern.search(data):
            return True
    return bool(
        _AT_THE_START.match(data) or (_STARTS_WITH_ACCOUNT.match(data) and _LINE_WITH_HASH.search(data))
    )
