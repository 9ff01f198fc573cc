"""Lines that the real auditd wrote, replayed beside the same commands. tests/vm/auditd.py records them."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.auditd import who_did

RECORDING = Path(__file__).with_name("recorded.log").read_text()
UNRELATED = re.search(r"type=SYSCALL .* items=0 .*\n", RECORDING)[0]
EXPECTED = [
    ("bash", ["created a.txt"]),
    ("bash", ["modified a.txt"]),
    ("sed", ["modified a.txt"]),
    ("chmod", ["modified a.txt"]),
    ("chown", ["modified a.txt"]),
    ("mkdir bash", ["created d", "created d/e", 'created d/e/a "b".txt']),
    ("mv", ["moved d/b.txt"]),
    ("mv", ["moved f", "moved f/b.txt", "moved f/e", 'moved f/e/a "b".txt']),
    ("bash rm", ["created t.txt", "deleted t.txt"]),
    ("cp ln", ["created c.txt", "created s.txt"]),
    ("bash", ["modified c.txt"]),
    ("touch", ["modified f/b.txt"]),
    ("rm", ["deleted f", "deleted f/b.txt", "deleted f/e", 'deleted f/e/a "b".txt']),
]


def steps(root):
    """Run each recorded command here. Yield its user, and its lines with this machine's inodes and time."""
    found, inodes = root.stat(), {}
    device = f"{os.major(found.st_dev):02x}:{os.minor(found.st_dev):02x}"
    for user, command, text in re.findall(r"(?ms)^\$ (\w+): ([^\n]*)\n(.*?)(?=^\$ |\Z)", RECORDING):
        subprocess.run(["bash", "-ec", command.replace("sudo ", "")], cwd=root, check=True)
        listed = {old: (root / name).lstat().st_ino for old, name in re.findall(r"(?m)^# (\d+) (.*)$", text)}
        # The kernel stamps a call just before the ctime that it causes.
        changed_ns = max(it.lstat().st_ctime_ns for it in (root, *root.rglob("*")))
        created = set(re.findall(r"inode=(\d+) .*nametype=CREATE", text))
        here = {old: 10**9 + int(old) for old in created} | inodes | listed
        inodes = listed
        lines = re.sub(r"(?m)^# .*\n", "", text)
        lines = re.sub(
            r"inode=(\d+) dev=\S+", lambda it, here=here: f"inode={here[it[1]]} dev={device}", lines
        )
        first_ns = min([changed_ns, *((root / it).lstat().st_ctime_ns for it in _new_names(text, created))])
        yield user, "sudo" in command, re.sub(r"audit\([\d.]+:", f"audit({first_ns / 1e9:.3f}:", lines)


def _new_names(text, created):
    return [name for old, name in re.findall(r"(?m)^# (\d+) (.*)$", text) if old in created]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")
@pytest.mark.parametrize("form", ["enriched", "raw, with a node"])
def test_real_lines_name_the_user_and_the_program_of_each_change(site, auditd, form):
    daemon, seen = site.start(), 0
    for (user, is_sudo, lines), (programs, changes) in zip(steps(site.root), EXPECTED, strict=True):
        if form != "enriched":
            lines = re.sub(r"(?m)^([^\x1d\n]+).*", r"node=web1 \1", lines)
        # A later call shows that the log is complete, which ends the wait.
        later = re.sub(r"audit\([\d.]+:", f"audit({time.time() + 1:.3f}:", UNRELATED)
        auditd.lines += lines, later
        auditd.flush()
        daemon.until(lambda: len(who_did(site)) >= seen + len(changes))  # noqa: B023
        events, seen = site.events()[seen:], seen + len(changes)
        assert sorted(f"{it['event']} {os.path.relpath(it['path'], site.root)}" for it in events) == changes
        assert all(len(it.get("actors", ())) == 1 and "actors_incomplete" not in it for it in events), (
            who_did(site)
        )
        actors, uid = [it["actors"][0] for it in events], {"writer": 1000, "reader": 1001}[user]
        assert {it["exe"] for it in actors} == {f"/usr/bin/{name}" for name in programs.split()}
        assert {(it["login_uid"], it["uid"]) for it in actors} == {(uid, 0 if is_sudo else uid)}
        assert form != "enriched" or {it["login"] for it in actors} == {user}
    daemon.stop()
    assert not site.events(rule="attribution-lost")
    site.cli("verify")
