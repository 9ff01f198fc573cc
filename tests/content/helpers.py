"""What the tests of kept content share."""

import hashlib

from compsuite.verify import verify


def sha(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def stored(site):
    """The text of each file in `content/`, which must be named by its hash."""
    files = {path.name: path.read_bytes() for path in site.logs.glob("content/*")}
    assert list(files) == list(map(sha, files.values()))
    return {data.decode(errors="replace") for data in files.values()}


def record(site, name, *versions):
    """Write and scan each version of a file in turn, and return the time of each one's event."""
    times = []
    for content in versions:
        path = site.write(name, content)
        site.scan()
        times.append(site.events(path=path)[-1]["ts"] if name.isascii() else None)
    return times


def not_kept(site):
    """The last name in the path of each `content-not-kept`."""
    return [event["path"].rpartition("/")[2] for event in site.events(rule="content-not-kept")]


def check(site, **options):
    return verify(site.logs, keys=[site.public_key], **options)


def changed_lines(result):
    """The removed and added lines of a diff that has succeeded."""
    assert result.code == 0, result.err
    return [line for line in result.lines[2:] if line[0] in "+-"]
