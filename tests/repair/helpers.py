"""A log folder with some history, the accidents that can happen to it, and what must hold after a repair."""

import gzip
import hashlib
import shutil

from freezegun import freeze_time

from compsuite.daemon.short_run import request
from compsuite.verify import verify

REASON = "an accident"


def on_day(day):
    """Stop the calendar at noon on this day of January 2030."""
    return freeze_time(f"2030-01-{day:02d} 12:00", tick=True)


def record_days(site, days):
    """Record an Error and a Normal event on each of these days."""
    for day in days:
        site.write(f"day{day}.sh", str(day))
        site.write(f"day{day}.txt", str(day))
        with on_day(day):
            site.scan()


def repair(site, *anchors):
    arguments = {"reason": REASON, "anchors": list(map(str, anchors))}
    return request(str(site.config), "repair", arguments, needs_ledger=False)


def check(site, **options):
    return verify(site.logs, keys=[site.public_key], **options)


def contents(site):
    """The hash of each regular file in the log folder, by name."""
    files = (path for path in site.logs.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(site.logs)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def assert_repaired(site):
    """The folder verifies, the verdict names the repair, and the logs hold exactly the ledger's events."""
    report = check(site)
    assert report.ok, report.failures
    assert report.repairs[-1].reason == REASON
    assert_logs_match_ledger(site)


def assert_logs_match_ledger(site):
    recorded = site.ledger(verb="CLASSIFY")
    assert [event["id"] for event in site.events()] == [record["action_id"] for record in recorded]
    errors = [record["action_id"] for record in recorded if record["severity"] == "Error"]
    assert [line.rpartition("id=")[2] for line in site.escalations()] == errors


def rotate(files, mode):
    """Do to these files what logrotate does with `create`, `copytruncate`, `compress` or `nocreate`."""
    for file in list(files):
        rotated = file.with_name(file.name + ".1")
        if mode == "copytruncate":
            shutil.copy(file, rotated)
        else:
            file.rename(rotated)
        if mode != "nocreate":
            file.write_bytes(b"")
        if mode == "compress":
            rotated.with_name(rotated.name + ".gz").write_bytes(gzip.compress(rotated.read_bytes()))
            rotated.unlink()


def replace_in(file, old, new):
    data = file.read_bytes()
    assert old in data
    file.write_bytes(data.replace(old, new))


def append_to(file, data):
    file.write_bytes(file.read_bytes() + data)


def drop_line(file, index):
    lines = file.read_bytes().splitlines(keepends=True)
    del lines[index]
    file.write_bytes(b"".join(lines))
