"""The first start after version 0.1.0, whose ledger has no hashes of hidden settings and no secrets file."""

import pytest
from freezegun import freeze_time

from compsuite.journal.commit import Journal
from compsuite.journal.secrets_file import SecretsFile
from compsuite.journal.writer import Writer

SECRET = "whsec_" + "a" * 32


@pytest.fixture
def as_released(site, hook):
    """Until `undo` is called on it, runs record what that version did."""
    site.config.with_name("secret").write_text(SECRET)
    site.configure(sinks=[hook.sink(secret_file="secret")])

    def without_hashes(add):
        return lambda self, record: add(self, {k: v for k, v in record.items() if k != "hidden"})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "add_urgent", without_hashes(Journal.add_urgent))
        patch.setattr(SecretsFile, "before_commit", lambda _: None)
        patch.setattr(Writer, "with_keyed_hashes", lambda _, reads: reads)
        yield patch


@pytest.mark.parametrize(
    ("changed", "reasons"),
    [
        (None, []),
        ("url", ["sinks.pager.url may have changed"]),
        ("secret", ["the content of sinks.pager.secret_file has changed"]),
    ],
)
def test_the_hashes_of_the_files_stand_in(site, hook, as_released, changed, reasons):
    site.scan()
    as_released.undo()
    if changed == "url":
        site.configure(sinks=[hook.sink(secret_file="secret", url=f"{hook.url}/new")])
    elif changed == "secret":
        site.config.with_name("secret").write_text(SECRET.replace("a", "b"))
    site.scan()
    site.scan()
    assert site.news() == ["coverage-reduced"] * len(reasons)
    assert all(event["reason"].startswith(start) for event, start in zip(site.events(), reasons, strict=True))
    site.configure(sinks=[])
    site.scan()
    assert hook.accepted_events()[-1]["reason"] == "the sink pager is removed"


def test_a_config_that_was_read_on_a_pruned_day_counts_as_unchanged_if_it_is_older(site, as_released):
    site.configure(logs={"keep_days": 1})
    with freeze_time("2100-01-01", tick=True) as clock:
        daemon = site.start()
        for _ in range(3):
            clock.tick(86_400)
            daemon.catch_up()
        daemon.until(lambda: not site.ledger(detail="start"))
        daemon.stop()
        as_released.undo()
        site.scan()
    assert not site.events(severity="Error")
