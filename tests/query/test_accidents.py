"""After an accident in a folder that the daemon wrote, a query answers from the ledger or exits 3."""

import gzip
import os
import shutil
import subprocess

import pytest
from freezegun import freeze_time

from compsuite.provenance.folder import LogFolder
from compsuite.query.events import read_events
from compsuite.query.lines import Notices
from tests.query.commands import run_in_process
from tests.support.site import Site
from tests.verify.checks import append, lines_of, replace

DAYS = ["2025-03-01", "2025-03-02", "2025-03-03", "2025-03-04"]
QUERIES = [["log"], ["log", "--path", "2.sh"], ["history", "outputs/2.sh"], ["log", "-f", "--until", "1d"]]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Four days with two scans each. The first day is compressed, and a file is renamed on the last."""
    with Site(tmp_path_factory.mktemp("accidents")) as site:
        site.configure(logs={"compress_after_days": 3})
        for number, day in enumerate(DAYS, 1):
            for hour, name in ((10, f"{number}.sh"), (14, f"{number}.txt")):
                site.write(name, name)
                if name == "4.txt":
                    (site.root / "2.sh").rename(site.root / "two.sh")
                with freeze_time(f"{day} {hour}:00", tick=True):
                    site.scan()
    assert (site.logs / f"audit-{DAYS[0]}.log.gz").exists()
    return site.logs


@pytest.fixture
def logs(template, tmp_path):
    return shutil.copytree(template, tmp_path / "copy")


@pytest.fixture
def ask(logs, capsysbinary):
    return lambda *arguments, folder=logs: run_in_process(capsysbinary, *arguments, "--logs", folder)


def audit(logs, number):
    return logs / f"audit-{DAYS[number - 1]}.log"


def ledger(logs, number):
    return logs / f"provenance/provenance-{DAYS[number - 1]}.ndjson"


def keep(file, lines: slice):
    file.write_bytes(b"".join(lines_of(file)[lines]))


def drop_a_commit_with_events(file, through_the_end=False):
    """Remove the commit of the day's `.txt` file from a ledger file."""
    lines = lines_of(file)
    seals = [at for at, line in enumerate(lines) if b'"verb":"SEAL"' in line]
    event = next(at for at, line in enumerate(lines) if b'"verb":"CLASSIFY"' in line and b".txt" in line)
    start, end = max(at for at in seals if at < event), min(at for at in seals if at > event)
    file.write_bytes(b"".join(lines[: start + 1] + ([] if through_the_end else lines[end + 1 :])))


HARMS = {
    "deleted": os.unlink,
    "emptied": lambda log: os.truncate(log, 0),
    "cut": lambda log: os.truncate(log, log.stat().st_size - 9),
    "first line removed": lambda log: keep(log, slice(1, None)),
    "older backup": lambda log: keep(log, slice(1)),
    "same length": lambda log: replace(log, b'.sh"', b'.py"'),
    "reordered": lambda log: keep(log, slice(None, None, -1)),
    "zeroed": lambda log: log.write_bytes(bytes(log.stat().st_size)),
    "foreign line": lambda log: append(log, lines_of(log)[-1].replace(b"/outputs/", b"/forged/")),
    "open line": lambda log: append(log, b'{"ts":'),
    "a folder": lambda log: (log.unlink(), log.mkdir()),
    "a pipe": lambda log: (log.unlink(), os.mkfifo(log)),
}


@pytest.mark.parametrize("day", [2, 4])
@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_audit_log_changes_no_answer(logs, ask, harm, day):
    before = [ask(*query) for query in QUERIES]
    assert all(answer.code == 0 and answer.raw for answer in before)
    HARMS[harm](audit(logs, day))
    for query, intact in zip(QUERIES, before, strict=True):
        answer = ask(*query)
        assert (answer.code, answer.raw) == (3, intact.raw)
        assert answer.err.count(f"{audit(logs, day)}:") == 1
        assert "compsuite repair" in answer.err
    assert ask("log", "--since", DAYS[2]).code == (3 if day == 4 else 0)


def test_an_edit_of_a_compressed_day(logs, ask):
    before, packed = ask("log"), logs / f"audit-{DAYS[0]}.log.gz"
    packed.write_bytes(gzip.compress(gzip.decompress(packed.read_bytes()).replace(b"1.sh", b"1.py")))
    assert ask("log")[:2] == (3, before.raw)


@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize("how", ["create", "copytruncate", "compress"])
def test_logrotate_under_a_running_daemon_and_the_log_written_again(site, capsysbinary, how):
    def ask(*arguments):
        return run_in_process(capsysbinary, *arguments, "--json")

    with freeze_time(f"{DAYS[0]} 12:00", tick=True):
        daemon = site.start()
        site.write("x.sh")
        daemon.settle()
        (site.home / "rotate.conf").write_text(f'"{site.logs}/*.log" {{\nrotate 5\n{how}\n}}\n')
        (site.home / "rotate.conf").chmod(0o600)
        subprocess.run(["logrotate", "-f", "-s", "rotate.state", "rotate.conf"], cwd=site.home, check=True)
        assert ask("log", "--path", "x.sh").names == ["x.sh"]
        daemon.catch_up()
        daemon.stop()
    for query in (["log", "--path", "x.sh"], ["history", "outputs/x.sh"]):
        answer = ask(*query)
        assert (answer.code, answer.names, "compsuite repair" in answer.err) == (3, ["x.sh"], True)

    # The recorded offsets began again at 0, but the log is whole once it has all of its lines in a row.
    whole = ask("log").raw
    audit(site.logs, 1).write_bytes(whole)
    assert ask("log") == (0, whole, "")


@pytest.mark.parametrize("day", [2, 4])
@pytest.mark.parametrize(
    "harm",
    [
        os.unlink,
        lambda file: os.truncate(file, 0),
        drop_a_commit_with_events,
        lambda file: drop_a_commit_with_events(file, through_the_end=True),
        lambda file: (
            replace(file, b'"detail":"audit"', b'"detail":"other"') or drop_a_commit_with_events(file)
        ),
    ],
    ids=["deleted", "emptied", "commit removed", "cut", "twice"],
)
def test_where_the_ledger_is_damaged_the_audit_log_still_answers(logs, ask, harm, day):
    before = ask("log")
    harm(ledger(logs, day))
    answer = ask("log")
    assert (answer.code, answer.raw) == (3, before.raw)
    assert "may be incomplete" in answer.err
    assert "compsuite repair" not in answer.err


@pytest.mark.parametrize("day", [1, 2, 3, 4])
def test_a_day_that_is_lost_with_its_audit_log_is_never_an_empty_answer(logs, ask, day):
    lost = DAYS[day - 1]
    for file in [*logs.glob(f"audit-{lost}*"), *logs.glob(f"provenance/*{lost}*")]:
        file.unlink()
    for query in (
        ["log"],
        ["log", "--since", lost, "--until", lost],
        ["log", "--since", lost],
        ["log", "--until", lost],
        ["history", f"outputs/{day}.txt"],
    ):
        answer = ask(*query)
        assert (answer.code, "the ledger lacks commits" in answer.err) == (3, True), query
        assert "no event is recorded" not in answer.err
    assert ask("manifest", "--at", lost).code == 3
    assert ask("log", "--since", f"{DAYS[3]}T12:00").code == (3 if day == 4 else 0)


def test_without_a_checkpoint_the_audit_log_shows_that_the_newest_day_is_lost(logs, ask):
    ledger(logs, 4).unlink()
    (logs / ".state.json").unlink()
    for command in ("log", "manifest"):
        answer = ask(command)
        assert (answer.code, f"{ledger(logs, 4)}: it is missing" in answer.err) == (3, True)


def test_an_export(logs, ask, tmp_path):
    export = tmp_path / "export"
    assert ask("export", "--since", DAYS[1], "--output", export).code == 0
    intact = ask("log", folder=export)
    assert intact == ask("log", "--since", DAYS[1]) == (0, intact.raw, "")
    assert ask("log", "--since", DAYS[2], folder=export).code == 0
    os.truncate(audit(export, 3), 0)
    assert ask("log", folder=export)[:2] == (3, intact.raw)
    for day in (2, 4):
        for file in (audit(export, day), ledger(export, day)):
            file.unlink()
        assert f"{ledger(export, day)}: it is missing" in ask("log", folder=export).err


def test_a_step_back_of_days_is_found_after_the_escalations_were_rotated(site, capsysbinary):
    for day in (1, 9, 3):
        site.write(f"{day}.txt")
        with freeze_time(f"2025-03-0{day} 12:00", tick=True):
            site.scan()
    os.truncate(site.logs / "escalations.log", 0)
    answer = run_in_process(capsysbinary, "log", "--json", "--event", "created", "--until", "2025-03-03")
    assert (answer.code, answer.names) == (0, ["3.txt"])


def test_a_busy_daemon_raises_no_false_alarm(site):
    daemon, reported, names = site.spawn(), [], set()
    for number in range(150):
        site.write(f"{number}.txt")
        found = read_events(LogFolder(str(site.logs)), None, None, Notices(reported.append))
        earlier, names = names, {event["path"] for event in found}
        assert earlier <= names
    daemon.settle()
    assert reported == []
