"""The real auditd in the guest. Run this module to record tests/attribution/recorded.log again."""

import shlex
import tempfile
from pathlib import Path

from tests.vm import cache
from tests.vm.guest import Guest

AUDIT_LOG = "/var/log/audit/audit.log"
RECORDING = cache.PROJECT / "tests/attribution/recorded.log"
UIDS = {"writer": 1000, "reader": 1001}
START = "echo 'writer ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/writer; systemctl start auditd"

STEPS = [
    ("writer", "echo one >a.txt"),
    ("reader", "echo two >>a.txt"),
    ("writer", "sudo sed -i s/one/1/ a.txt"),
    ("writer", "sudo chmod 640 a.txt"),
    ("writer", "sudo chown 1001 a.txt"),
    ("reader", "mkdir d/; mkdir d/e; echo x >'d/e/a \"b\".txt'"),
    ("reader", "mv a.txt d/b.txt"),
    ("reader", "mv d/ f/"),
    ("writer", "echo x >t.txt; rm t.txt"),
    ("writer", "cp -p f/e/*.txt c.txt; ln -s c.txt s.txt"),
    ("reader", "echo y >>s.txt"),
    ("reader", "touch -c -d yesterday f/b.txt"),
    ("writer", "rm -r f/"),
]


def as_login(user, script):
    """A script that runs another as a user who has logged in, so that it has a login uid."""
    become = f"setpriv --reuid={user} --regid={user} --init-groups"
    return (
        f"(echo {UIDS[user]} >/proc/self/loginuid; umask 0; exec {become} bash -e -c {shlex.quote(script)})"
    )


def recording_script():
    """A script that prints each of STEPS, the inodes that it leaves, and the lines that it gets."""
    lines = [START, "mkdir -m 777 /srv/root; cd /srv/root"]
    for selector in ("-F perm=wa", "-F arch=b64 -S utimensat"):
        lines.append(f"auditctl -a always,exit {selector} -F dir=/srv/root -k compsuite")
    for user, command in STEPS:
        lines += [
            f"sleep 1; size=$(stat -c %s {AUDIT_LOG}); {as_login(user, command)}; sleep 1",
            f"echo {shlex.quote(f'$ {user}: {command}')}; find . -printf '# %i %p\\n'",
            f"tail -c +$((size + 1)) {AUDIT_LOG}",
        ]
    return "\n".join(lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "share").mkdir()
        guest = Guest(cache.image(), Path(scratch))
        try:
            guest.boot()
            RECORDING.write_text(guest.sh(recording_script()))
        finally:
            guest.kill()
