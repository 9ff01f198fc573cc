"""TLS contexts that trust the certificates of a sink's `ca_file`."""

import ssl

_original_load_verify_locations = ssl.SSLContext.load_verify_locations


def client_context(ca_pem: str | None) -> ssl.SSLContext:
    """Return a context that trusts only these PEM certificates, or with None those of the system.

    Raises ValueError or SSLError if the text holds no certificate.
    """
    if ca_pem is None:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _trust(context, ca_pem)
    return context


def replace_trusted_certificates(ca_pem: str) -> None:
    """Patch `ssl` so that every context of this process loads these certificates in place of any others.

    This is for the Apprise subprocess. Apprise accepts neither a context nor a CA file, and each of its
    services makes its own context through another library.
    """

    def load(context: ssl.SSLContext, *_: object, **__: object) -> None:
        _trust(context, ca_pem)

    for method in ("load_verify_locations", "set_default_verify_paths"):
        setattr(ssl.SSLContext, method, load)


def _trust(context: ssl.SSLContext, ca_pem: str) -> None:
    _original_load_verify_locations(context, cadata=ca_pem)
    # Python 3.13 and later set the strict flag, which rejects a CA without a key usage, as `openssl req
    # -x509` makes it. With a partial chain, an intermediate CA or the server's own certificate will do too.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
