"""The fact `was-complete`, and the recipes for final recordings and for a web root."""

import os

import pytest

from tests.support.daemons import UNPRIVILEGED_COMMAND
from tests.support.rules import RECIPES, append, command, errors, objects, recorded

FINAL = "modified ../voice_logs/call.wav recordings-are-final"


@pytest.fixture
def call(site):
    site.configure(
        rules=RECIPES["Recordings that are final as soon as they are closed"], watch={"max_wait_seconds": 0.2}
    )
    return site.other_root / "call.wav"


def is_complete(site, path):
    """Whether the ledger's last word on the file is that it is complete."""
    states = [it.get("event", it).get("state") for it in site.ledger(target=path)]
    return bool(states := list(filter(None, states))) and "growing" not in states[-1]


def speak(site, daemon, file):
    """Write to an open recording, and wait until that is recorded."""
    file.write(b"audio")
    size = file.tell()
    daemon.until(lambda: site.events(path=file.name, size=size), "the write to be recorded")


@pytest.mark.parametrize("last_write", [True, False])
def test_a_recording_is_final_from_its_close_on(site, backend, call, last_write):
    daemon = site.start()
    with open(call, "wb", buffering=0) as file:
        speak(site, daemon, file), speak(site, daemon, file)
        assert objects("explain", call, "--event", "modified")[0]["severity"] == "Normal"
        if last_write:
            os.pwrite(file.fileno(), b"RIFF", 0)
    daemon.until(lambda: is_complete(site, call))
    call.chmod(0o440), call.chmod(0o640)
    daemon.settle()
    assert {event["severity"] for event in site.events()} == {"Normal"}
    assert objects("explain", call, "--event", "modified")[0]["rule"] == "recordings-are-final"
    with open(call, "r+b", buffering=0) as file:
        os.utime(call)
        count = len(site.events())
        daemon.until(lambda: len(site.events()) > count)
        file.write(b"forged")
        daemon.until(lambda: errors(site))
    assert errors(site) == [FINAL]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_restarts_neither_end_a_recording_nor_forget_that_it_has_ended(site, backend, call, end):
    with open(call, "wb", buffering=0) as file:
        file.write(b"before the baseline")
        for _ in range(2):
            daemon = site.start()
            speak(site, daemon, file)
            getattr(daemon, end)()
            site.scan()
            file.write(b"while stopped")
            site.scan()
        assert not is_complete(site, call)
    site.scan()
    assert errors(site) == []
    append(call, "forged")
    site.scan()
    assert errors(site) == [FINAL]
    command("verify")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give the file to another user")
def test_a_daemon_that_may_not_ask_who_holds_a_file_goes_by_the_close(site, call):
    site.configure(watch={"max_wait_seconds": 120})
    with open(call, "wb", buffering=0) as file:
        os.chown(call, 54321, 54321)
        file.write(b"before the start")
        daemon = site.spawn(command=UNPRIVILEGED_COMMAND)
        file.write(b"the end")
    daemon.until(lambda: site.events(event="modified") and is_complete(site, call))
    assert errors(site) == []
    call.write_text("forged")
    assert daemon.until(lambda: errors(site)) == [FINAL]


def test_a_recorder_may_rename_its_file_but_nobody_may_afterwards(site, call):
    daemon = site.start()
    with open(call.with_suffix(".part"), "wb", buffering=0) as file:
        speak(site, daemon, file)
    call.with_suffix(".part").rename(call)
    daemon.settle()
    assert errors(site) == []
    call.with_suffix(".tmp").write_text("forged")
    call.with_suffix(".tmp").rename(call)
    daemon.settle()
    call.rename(call.with_suffix(".txt"))
    daemon.settle()
    assert errors(site) == [FINAL, "moved ../voice_logs/call.txt recordings-keep-their-names"]


def test_the_web_root_recipe_pages_for_code_outside_a_deploy(site):
    site.root = www = site.home / "www"
    site.roots = [www]
    site.configure(
        rules=RECIPES["A web root whose code changes only in a deploy"], watch={"roots": [str(www)]}
    )

    def deploy(number):
        for name in ("index.php", "app.js", ".htaccess", "style.css"):
            site.write(f"releases/{number}/{name}", f"release {number}")
        (www / "next").symlink_to(f"releases/{number}")
        (www / "next").rename(www / "current")

    deploy(1)
    site.write("uploads/old.png")
    daemon = site.spawn()
    assert {event["severity"] for event in site.events()} == {"Normal"}
    paths = "--paths", "www/releases/**", "--paths", "www/current"
    window = command("window", "open", *paths, "--minutes", 30, "--reason", "Release 2").stdout.strip()
    deploy(2)
    site.write("uploads/during.php")
    command("window", "close", window)
    daemon.settle()
    assert errors(site) == ["created uploads/during.php web-code"]
    assert "created releases/2/index.php web-code" in recorded(site, lowered_from="Error")

    site.write("uploads/cat.jpg"), site.write("uploads/shell.PHP"), site.write("uploads/.htaccess")
    site.write("uploads/run", "#!/bin/sh\n")
    append(www / "current/index.php", "eval()")
    (www / "uploads/old.png").rename(www / "uploads/old.phtml")
    (www / "next").symlink_to("releases/1")
    (www / "next").rename(www / "current")
    daemon.settle()
    assert sorted(errors(site)[1:]) == [
        "created uploads/.htaccess web-code",
        "created uploads/run web-script",
        "created uploads/shell.PHP web-code",
        "modified current web-link",
        "modified releases/2/index.php web-code",
        "moved uploads/old.phtml web-code",
    ]
