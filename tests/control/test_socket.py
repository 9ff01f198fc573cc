"""The control socket with slow clients, and with a run that is about to end."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor

from compsuite.control.address import address
from compsuite.daemon.short_run import request
from tests.support.waiting import wait_for


def test_a_long_answer_reaches_a_slow_reader_whole_while_the_daemon_goes_on(site):
    daemon, report, received = site.start(), "x" * (1 << 20), bytearray()

    async def audit(*_):
        return {"report": report}

    daemon.daemon.session.handlers["audit"] = audit
    with socket.socket(socket.AF_UNIX) as connection, address(str(site.logs)) as name:
        connection.connect(name)
        connection.sendall(b'{"name":"audit","arguments":{},"sudo_user":null}\n')
        site.write("a.sh")
        daemon.until(site.escalations)
        while chunk := connection.recv(1 << 20):
            received += chunk
            daemon.step()
    assert json.loads(received) == {"reply": {"report": report}}


def test_a_request_that_a_stopping_daemon_never_read_is_made_again(site):
    daemon = site.start()
    listener = daemon.daemon.session.control.listener
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(request, str(site.config), "drain switch", {"act": "pause"})
        assert select.select([listener], [], [], 30)[0]
        daemon.kill()
        asking.result()
    assert len(site.ledger(verb="REVIEW", detail="pause")) == 1


def test_a_commands_own_run_finishes_what_others_have_asked_of_it(site):
    site.scan()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(request, str(site.config), "audit", {})
        wait_for(lambda: (site.logs / ".control").exists() or first.done(), "the socket")
        replies = [request(str(site.config), "audit", {}), first.result()]
    assert [reply["problem"] for reply in replies] == [None, None]
