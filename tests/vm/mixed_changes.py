"""Run in the guest by several users at once: `mixed_changes.py ROOT COUNTER TOTAL`.

They take turns at the same files. Each change is made by a process of its own, and is printed as a JSON line
with that process and the events that it must cause.
"""

import fcntl
import json
import os
import random
import subprocess
import sys
from pathlib import Path

# A file is changed again only after this many other changes, so that each change is an event of its own.
FILES = 150


def in_child(action):
    if (pid := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    return {"pid": pid, "uid": os.getuid(), "exe": os.path.realpath(sys.executable)}


def by_program(name, *arguments, sudo=False):
    if sudo:
        pid = int(subprocess.check_output(["sudo", "sh", "-c", 'echo $$; exec "$@"', "sh", name, *arguments]))
    else:
        pid = (process := subprocess.Popen([name, *arguments])).pid
        assert process.wait() == 0
    return {"pid": pid, "uid": 0 if sudo else os.getuid(), "exe": f"/usr/bin/{name}"}


def append(path):
    with open(path, "a") as file:
        file.write("a\n")


def save(path, temporary):
    temporary.write_text(f"a {os.getpid()}\n")
    temporary.rename(path)


def come_and_go(path):
    path.write_text("a")
    path.unlink()


def make_tree(top):
    (top / "sub").mkdir(parents=True)
    (top / "sub/x.txt").write_text("a")


def change(root, number):
    """Make the change with this number, and return its process and its events."""
    chance, slot = random.Random(number), number % FILES
    names = root / f"{slot}.txt", root / f"folder/{slot} renamed.txt"
    tree, passing = root / f"tree{slot}", root / f"passing{number}.txt"
    in_tree = tree, tree / "sub", tree / "sub/x.txt"
    path = next((name for name in names if name.exists()), None)
    if tree.exists():
        return by_program("rm", "-r", f"{tree}/"), [("deleted", it) for it in in_tree]
    if path is None:
        if chance.random() < 0.3:
            return in_child(lambda: make_tree(tree)), [("created", it) for it in in_tree]
        return in_child(lambda: names[0].write_text("a\n")), [("created", names[0])]
    other, found, modified = names[path == names[0]], path.stat(), [("modified", path)]
    is_own, mode = found.st_uid == os.getuid(), found.st_mode & 0o777 ^ 0o100
    return chance.choice(
        [
            lambda: (in_child(lambda: append(path)), modified),
            lambda: (in_child(lambda: path.write_text(f"a {number}\n")), modified),
            lambda: (in_child(lambda: save(path, passing)), modified),
            lambda: (by_program("sed", "-i", "s/a/aa/", path, sudo=not is_own), modified),
            lambda: (by_program("chmod", f"{mode:o}", path, sudo=not is_own), modified),
            lambda: (
                by_program("chown", "1000" if found.st_uid != 1000 else "1001", path, sudo=True),
                modified,
            ),
            lambda: (by_program("mv", path, other), [("moved", other)]),
            lambda: (in_child(path.unlink), [("deleted", path)]),
            lambda: (in_child(lambda: come_and_go(passing)), [("created", passing), ("deleted", passing)]),
        ]
    )()


def main(root, counter, total):
    os.umask(0)
    while True:
        with open(counter, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            number = os.path.getsize(counter)
            if number >= total:
                return
            file.write(".")
        process, events = change(root, number)
        print(json.dumps(process | {"events": [(kind, str(path)) for kind, path in events]}))
        # An open that writes nothing is logged too, and must never be named.
        if number % 10 == 0 and (idle := root / f"{(number + FILES // 2) % FILES}.txt").exists():
            open(idle, "r+").close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
