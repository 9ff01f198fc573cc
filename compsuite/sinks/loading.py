"""Reading the sinks' files, and making a transport for each sink.

A transport's module is imported only if a sink needs it.
"""

import importlib.util
import shutil
from collections.abc import Callable, Iterator
from functools import partial

from compsuite.config.model import Config
from compsuite.config.sinks import (
    AnySink,
    AppriseSink,
    CommandSink,
    SinkFiles,
    SyslogSink,
    WebhookSink,
)
from compsuite.errors import UsageError
from compsuite.provenance import read_bytes
from compsuite.records.fields import Record
from compsuite.records.record import read_record
from compsuite.sinks.transport import Transport

MAX_SECRET_BYTES = 64 << 10
MAX_CA_BYTES = 4 << 20

FileReader = Callable[[str], bytes]
"""Gives the content of the file that a key of a sink names, such as `secret_file`."""


def load_sinks(config: Config, reads: list[Record]) -> tuple[dict[str, Transport], dict[str, SinkFiles]]:
    """Return the sinks' transports and their secret and certificate files, each by sink name.

    Nothing is connected to. The files' READ records are appended to `reads`.
    """
    transports, files = {}, {sink.name: SinkFiles() for sink in config.sinks}
    for sink in config.sinks:
        transports[sink.name] = make_transport(sink, partial(_read_file, sink, files[sink.name], reads))
    return transports, files


def make_transport(sink: AnySink, read: FileReader) -> Transport:
    """Make a sink's transport, or raise UsageError."""
    try:
        return _make_transport(sink, read)
    except ImportError as error:
        raise UsageError(f"a sink's code cannot be loaded ({error}). After an upgrade, restart.") from None


def sink_warnings(config: Config) -> Iterator[str]:
    """Yield the problems that would keep a sink from working, for `compsuite config`.

    They are only warnings, since the daemon may have other permissions and another PATH than this process.
    """
    for sink in config.sinks:
        if isinstance(sink, CommandSink) and shutil.which(sink.argv[0]) is None:
            yield f'{sink.argv[0]}: cannot run the program of sink "{sink.name}". Check its path and mode.'
        try:
            if warning := make_transport(sink, partial(_read_file, sink, {}, [])).warning:
                yield warning
        except UsageError as error:
            yield str(error)


def _make_transport(sink: AnySink, read: FileReader) -> Transport:
    if isinstance(sink, CommandSink):
        from compsuite.sinks.command import CommandTransport

        return CommandTransport(sink)
    ca_pem = None if sink.ca_file is None else _checked_certificates(sink.name, sink.ca_file, read("ca_file"))
    if isinstance(sink, SyslogSink):
        from compsuite.sinks.syslog import SyslogTransport

        return SyslogTransport(sink, ca_pem)
    if isinstance(sink, WebhookSink):
        return _make_webhook(sink, ca_pem, read)
    return _make_apprise(sink, ca_pem, read)


def _make_webhook(sink: WebhookSink, ca_pem: str | None, read: FileReader) -> Transport:
    from compsuite.sinks.webhook import WebhookTransport

    secret = None if sink.secret_file is None else _as_secret(read("secret_file"))
    try:
        return WebhookTransport(sink, secret, ca_pem)
    except ValueError:
        raise UsageError(
            f'{sink.secret_file}: the secret of sink "{sink.name}" must be one line: whsec_ and then base64.'
            " Copy it from the receiver again."
        ) from None


def _make_apprise(sink: AppriseSink, ca_pem: str | None, read: FileReader) -> Transport:
    from compsuite.sinks.apprise import AppriseTransport

    if importlib.util.find_spec("apprise") is None:
        raise UsageError(f'sink "{sink.name}" needs Apprise. Install CompSuite as "compsuite[apprise]".')
    lines = map(str.strip, _as_secret(read("url_file")).splitlines())
    urls = [line for line in lines if line and not line.startswith("#")]
    if not urls or not all("://" in url for url in urls):
        raise UsageError(f'{sink.url_file}: give sink "{sink.name}" one Apprise URL a line in this file.')
    return AppriseTransport(sink, urls, ca_pem)


def _as_secret(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").strip()


def _checked_certificates(name: str, path: str, data: bytes) -> str:
    """Check a `ca_file`. TLS gets the text and not the path, so it trusts exactly the recorded bytes."""
    from compsuite.sinks.tls import client_context

    what = f'the ca_file of sink "{name}"'
    # Only the comments between the certificates can be other than ASCII.
    text = data.decode("ascii", "ignore")
    try:
        client_context(text)
    except (ValueError, OSError):
        raise UsageError(
            f"{path}: {what} must hold certificates in PEM form. Check it with `openssl x509 -in FILE`."
        ) from None
    return text


def _read_file(sink: AnySink, files: SinkFiles, reads: list[Record], key: str) -> bytes:
    """Read the file that one of a sink's keys names. Add it to `files`, and its READ record to `reads`."""
    path, detail = getattr(sink, key), "ca" if key == "ca_file" else "secret"
    what, limit = (key, MAX_CA_BYTES) if key == "ca_file" else (detail, MAX_SECRET_BYTES)
    files[key], reading = read_bytes(path, limit=limit + 1, follow_links=True)
    reads.append(read_record(path, detail, *reading[:3]))
    if problem := reading.error or (f"it is larger than {limit >> 10} KiB" if reading.size > limit else None):
        raise UsageError(
            f'{path}: cannot read the {what} of sink "{sink.name}": {problem}.'
            " Check its path, owner and mode."
        )
    return files[key]
