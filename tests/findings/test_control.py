import json
import socket

from compsuite.daemon.control.address import address


def test_a_long_answer_reaches_a_slow_reader_whole_while_the_daemon_goes_on(site):
    daemon, report, received = site.start(), "x" * (1 << 20), bytearray()
    daemon.daemon.session.handlers["audit"] = lambda *_: {"report": report}
    with socket.socket(socket.AF_UNIX) as connection, address(str(site.logs)) as name:
        connection.connect(name)
        connection.sendall(b'{"name":"audit","arguments":{},"sudo_user":null}\n')
        site.write("a.sh")
        daemon.until(site.escalations)
        while chunk := connection.recv(1 << 20):
            received += chunk
            daemon.step()
    assert json.loads(received) == {"reply": {"report": report}}
