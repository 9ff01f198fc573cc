"""The systemd unit and the launchd job."""

import os
import plistlib
import subprocess
import sys

import pytest

from compsuite.config.loading import SYSTEM_CONFIG
from compsuite.errors import UsageError
from compsuite.install.account import SYSTEM_LOGS
from compsuite.install.units import LABEL, launchd_job, systemd_unit
from tests.support.host import PROJECT, tool

UNIT = PROJECT / "systemd" / "compsuite.service"
JOB = PROJECT / "launchd" / f"{LABEL}.plist"

# As `sitecustomize`, this reaches the worker processes too.
WITHOUT_LINUX = """
import os, select, socket, sys, sysconfig, time
sysconfig.get_config_vars()
sys.platform = "sunos5"
sys.modules["inotify_simple"] = None
for module, names in (
    (os, "O_NOATIME O_PATH O_TMPFILE listxattr getxattr sched_getaffinity eventfd pidfd_open pipe2 fdatasync"
         " posix_fadvise posix_fallocate memfd_create"),
    (select, "epoll"), (socket, "SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK"), (time, "CLOCK_BOOTTIME"),
):
    for name in names.split():
        vars(module).pop(name, None)

def no_proc(event, args):
    if event == "open" and str(args[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(2, "No such file or directory")

sys.addaudithook(no_proc)
"""
IMPORT_ALL = """
import compsuite, importlib, pkgutil
for module in pkgutil.walk_packages(compsuite.__path__, "compsuite."):
    if module.name.split(".")[-1] not in ("__main__", "inotify", "inotify_reader"):
        importlib.import_module(module.name)
"""


def analyze(*arguments, **env):
    return subprocess.run(
        [tool("systemd-analyze"), *arguments], capture_output=True, text=True, env=os.environ | env
    )


def test_the_shipped_files_come_from_the_same_source_as_the_printed_ones():
    assert UNIT.read_text() == systemd_unit(["/usr/bin/env", "compsuite"], SYSTEM_CONFIG, SYSTEM_LOGS)
    assert JOB.read_text() == launchd_job(["/usr/local/bin/compsuite"], SYSTEM_CONFIG)


def test_systemd_finds_the_shipped_unit_clean_and_confined(tmp_path):
    verified = analyze("verify", UNIT)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    # systemd leaves some checks out for a unit without default dependencies, which flatters the score.
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("DefaultDependencies=no\n", ""))
    scored = analyze("security", "--offline=true", "--threshold=20", tmp_path / UNIT.name)
    assert scored.returncode == 0, scored.stdout


def test_the_unit_may_take_leases_on_the_files_of_other_users():
    understood = analyze("verify", UNIT, SYSTEMD_LOG_LEVEL="debug").stdout
    for setting in ("AmbientCapabilities", "CapabilityBoundingSet"):
        assert f"{setting}: cap_dac_read_search cap_lease\n" in understood


def test_the_boot_does_not_wait_for_the_unit_and_a_shutdown_does(tmp_path):
    target = tmp_path / "example.target"
    target.write_text(f"[Unit]\nWants={UNIT.name}\n")
    understood = analyze("verify", target, UNIT, SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"Wants: {UNIT.name} " in understood and f"After: {UNIT.name} " not in understood
    of_unit = understood.partition(f"Unit {UNIT.name}:")[2]
    for dependency in ("After: basic.target", "Conflicts: shutdown.target", "Before: shutdown.target"):
        assert dependency in of_unit


def test_systemd_reads_awkward_paths_in_the_printed_unit_as_they_were_meant(site):
    logs = site.home / 'a "b" 100%h $HOME \\n é'
    site.configure(logs={"dir": str(logs)})
    config = site.config.rename(site.config.with_name("my %n.toml"))
    unit = site.outside / "compsuite.service"
    unit.write_text(site.cli("service", "systemd", "-c", config).stdout)
    assert analyze("verify", unit).stderr == ""
    understood = analyze("verify", unit, SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"ReadWritePaths: {logs}\n" in understood
    assert f"RequiresMountsFor: {logs} " in understood
    assert f'compsuite run --config "{config}"\n' in understood


@pytest.mark.parametrize("path", ["/a\nUser=root", "/a\udcff"])
def test_a_path_that_a_service_file_cannot_hold_is_refused(path):
    with pytest.raises(UsageError, match="plainer name"):
        systemd_unit(["/bin/compsuite"], SYSTEM_CONFIG, path)
    with pytest.raises(UsageError, match="plainer name"):
        launchd_job(["/bin/compsuite"], path)


def test_the_printed_job_starts_this_install_with_this_config(site):
    config = site.config.rename(site.config.with_name("<a> & b.toml"))
    job = plistlib.loads(site.cli("service", "launchd", "-c", config).stdout.encode())
    assert job["Label"] == JOB.stem and job["RunAtLoad"] and job["KeepAlive"] and job["Umask"] == 0o027
    *program, run, option, file = job["ProgramArguments"]
    assert (run, file) == ("run", str(config))
    checked = subprocess.run(
        [*program, "config", option, file], cwd="/", env={}, capture_output=True, text=True
    )
    assert str(site.logs) in checked.stdout


def test_the_package_imports_and_polls_without_what_only_linux_has(site):
    (site.outside / "sitecustomize.py").write_text(WITHOUT_LINUX)
    env = os.environ | {"PYTHONPATH": str(site.outside)}
    subprocess.run([sys.executable, "-c", IMPORT_ALL], env=env, check=True)
    site.configure(watch={"backend": "poll"})
    daemon = site.spawn(env=env)
    site.write("a/b.sh")
    daemon.settle()
    site.cli("status", env=env)
    daemon.stop()
    assert site.news() == ["created a", "created a/b.sh"] and len(site.escalations()) == 1
