"""The page in headless Chromium."""

import http.server
import os
import subprocess
import threading

from tests.findings.helpers import only_finding, run
from tests.report.pages import HOSTILE, Page, report
from tests.support.host import tool

# No name resolves, so that the browser's own services reach nobody.
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def browse(html, profile):
    """The document as Chromium built it, its log, and every path that it asked the page's server for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        command = [tool("chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"]
        command += [*OFFLINE, f"--user-data-dir={profile}", "--enable-logging=stderr", "--dump-dom"]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/"
            env = os.environ | {"HOME": str(profile)}
            done = subprocess.run([*command, url], capture_output=True, check=True, timeout=120, env=env)
        finally:
            server.shutdown()
    return Page(done.stdout.decode()), done.stderr.decode(errors="replace"), asked


def test_names_stay_text_and_the_page_asks_for_nothing(site):
    site.write(f"{HOSTILE}.sh")
    site.write(os.fsdecode(b"bad\xff\n\x1b[2J" + "\u202egnp.sh".encode()))
    site.scan()
    run("approve", only_finding()["id"], "--reason", f"</bdi></table>{HOSTILE}\u2066")
    run("window", "open", "--paths", "<b>*", "--minutes", 5, "--reason", HOSTILE)
    written = report(site.home)

    # Were a tag to slip through one day, the policy would still stop it.
    slipped = '<img src="/slipped"><script>document.body.remove()</script></body>'
    page, log, asked = browse(written.html.replace("</body>", slipped), site.outside)

    assert asked == ["/"]
    assert len([line for line in log.splitlines() if "Content Security Policy" in line]) == 2, log
    assert [tag for tag, _ in page.tags] == [*(tag for tag, _ in written.tags), "img", "script"]
    assert not {tag for tag, _ in written.tags} & {"img", "script"}
    assert all(it["href"].startswith(("#", "data:")) for _, it in written.tags if "href" in it)
    assert f"{site.root}/{HOSTILE}.sh" in page["errors"]
    assert r"bad\xff\u000a\u001b[2J\u202egnp.sh" in page["errors"]
    assert rf"</bdi></table>{HOSTILE}\u2066" in page["findings"]
    assert HOSTILE in page["windows"]
    assert ("rect", "error") in [(tag, it.get("class")) for tag, it in page.tags]
