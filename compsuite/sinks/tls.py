"""Which certificate authorities a sink trusts."""

import ssl

_load_locations = ssl.SSLContext.load_verify_locations


def client_context(authorities: str | None) -> ssl.SSLContext:
    """A context that trusts only these PEM certificates, or the system's if there are none.

    Raises ValueError or SSLError for a text that holds no certificate.
    """
    if authorities is None:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _trust(context, authorities)
    return context


def trust_only(authorities: str) -> None:
    """Make every context of this process load these certificates in place of any others.

    Apprise takes no context and no CA. Its senders make their own, each through another library.
    """

    def load(context: ssl.SSLContext, *_: object, **__: object) -> None:
        _trust(context, authorities)

    for method in ("load_verify_locations", "set_default_verify_paths"):
        setattr(ssl.SSLContext, method, load)


def _trust(context: ssl.SSLContext, authorities: str) -> None:
    _load_locations(context, cadata=authorities)
    # Python 3.13 and later set the strict flag, which rejects a CA without a key usage, as `openssl req
    # -x509` makes it. With a partial chain, an intermediate CA or the server's own certificate will do too.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
