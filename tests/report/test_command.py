"""The command writes its page, and nothing else."""

import json
import os
import resource

import pytest

from compsuite.errors import CannotWork, UsageError
from tests.report.pages import invoke


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_the_page_is_written_and_never_where_it_could_do_harm(site):
    with pytest.raises(CannotWork):
        invoke("report", "--output", "page.html")
    site.scan()
    (site.outside / "link").symlink_to(site.root / "page.html")
    os.mkfifo(site.outside / "pipe")
    before = files_in(site.home)
    for output in ("outputs/a", "outside/link", "logs/a", "outside", "outside/pipe", "missing/a", ""):
        for source in ((), ("--logs", "logs")):
            with pytest.raises(UsageError, match="--output"):
                invoke("report", "--output", output, *source)
    for output in ("config/seal.key", "config/seal.pub", site.config):
        with pytest.raises(UsageError, match="the config, a key or an anchor"):
            invoke("report", "--output", output)
    assert json.loads(invoke("report", "--output", "page.html", "--json").output)["ok"]
    after = files_in(site.home)
    assert after.pop(site.home / "page.html").endswith(b"</html>")
    assert after == before


def test_a_write_that_fails_leaves_the_earlier_page(site):
    site.scan()
    (site.outside / "page.html").write_text("earlier")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = site.cli("report", "--output", "outside/page.html", code=3, preexec_fn=little_room, env=env)
    assert "page.html: File too large" in done.stderr
    assert [(path.name, path.read_text()) for path in site.outside.iterdir()] == [("page.html", "earlier")]
