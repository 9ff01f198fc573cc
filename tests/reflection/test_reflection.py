"""When reflections are written, and their anomalies and self-check."""


def reflections(site):
    return site.ledger(verb="REFLECT", detail="reflection")


def last_page(site):
    return (site.logs / reflections(site)[-1]["target"]).read_text()


def test_a_reflection_is_written_every_n_actions(site):
    site.configure(reflection={"every_n_actions": 20, "min_seconds": 0})
    daemon = site.start()
    for number in range(20):
        site.write(f"{number}.txt")
        daemon.settle()
    assert len(reflections(site)) >= 3
    assert all(20 <= record["actions"] < 30 for record in reflections(site))


def test_a_burst_shares_one_reflection_which_a_clean_stop_writes(site):
    site.configure(reflection={"every_n_actions": 2, "min_seconds": 3600})
    site.write("a|b`.sh")
    site.write("c.weird")
    site.scan()
    assert [record["self_check"] for record in reflections(site)] == ["pass"]
    for words in ("| Error | 1 |", "| Warning | 1 |", "Escalations fired: 1", r"a\u007cb\u0060.sh", "PASS"):
        assert words in last_page(site)
    commits = " ".join(record["detail"] for record in site.ledger()).split(" commit")
    assert commits[-4:] == [" reflection self-check reflection", " checkpoint", " stop", ""]


def test_a_reflection_period_continues_across_a_crash(site):
    site.write("a.sh")
    site.start().kill()
    site.scan()
    assert "Escalations fired: 1" in last_page(site)
    assert reflections(site)[-1]["self_check"] == "pass"


def test_a_rule_that_is_new_is_an_anomaly(site):
    site.scan()
    site.write("a.sh")
    site.scan()
    assert "Rule `forbidden-extension` matched 1 here" in last_page(site)


def test_the_self_check_fails_when_a_line_is_taken_from_the_file(site):
    site.write("a.sh")
    daemon = site.start()
    (site.logs / "escalations.log").write_text("")
    daemon.stop()
    assert reflections(site)[-1]["self_check"] == "fail"
    assert "FAIL" in last_page(site)


def test_the_self_check_fails_when_the_gate_does_and_escalates_nothing_itself(site):
    site.write("a.sh")
    daemon = site.start(ready=False)
    writer = daemon.daemon.writer
    writer.recorder.record = lambda record: record["verb"] == "ESCALATE" or writer.journal.add(record)
    daemon.ready().stop()
    assert reflections(site)[-1]["self_check"] == "fail"
    assert len(site.events()) == 1
