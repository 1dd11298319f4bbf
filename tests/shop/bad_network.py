"""An HTTP proxy that spoils order streams by a script, and a record of what a page made of them."""

import threading
from contextlib import contextmanager, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

CUT, BAD_GATEWAY = "cut", "bad gateway"

RECORD = """
window.shown = [];
new MutationObserver((records) => {
  for (const { target, addedNodes } of records)
    if (target.id === "status") shown.push(...[...addedNodes].map((node) => node.textContent));
}).observe(document, { childList: true, subtree: true });
"""


def record_states(page):
    """Gives a function that lists every status that the page has shown, however briefly."""
    page.add_init_script(RECORD)
    return lambda: page.evaluate("shown")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        network = self.server
        network.requests.append(self)
        self.close_connection = True
        path = self.path.partition("?")[0]
        script = network.scripts.pop(0) if path.endswith("/stream") and network.scripts else None
        if script == [BAD_GATEWAY] or (path.endswith("/events") and not network.replays):
            self.send_error(502)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = network.upstream + (self.path if script is None else path)
        with (
            suppress(OSError, httpx.TransportError),
            network.http.stream(self.command, url, headers=self.headers.items(), content=body) as answer,
        ):
            if self.command == "POST" and network.answers_to_lose:
                network.answers_to_lose -= 1
                self.send_error(504)
                return
            self.send_response_only(answer.status_code)
            for name, value in [*answer.headers.multi_items(), ("connection", "close")]:
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            for chunk in answer.iter_raw() if script is None else play(script, answer.iter_lines()):
                self.wfile.write(chunk)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def play(script, lines):
    events = {}
    for step in script:
        if step == CUT:
            yield b'id: 3\ndata: {"sequence": 3, "sta'
            return
        if callable(step):
            step()
            continue
        while step not in events:
            if (line := next(lines)).startswith("id: "):
                events[int(line[4:])] = f"{line}\n{next(lines)}\n\n".encode()
        yield events[step]
    for _ in lines:
        pass  # The connection stays open for as long as the real one, and the rest is lost.


@contextmanager
def bad_network(upstream, *scripts):
    """Each stream takes the next script, and when none is left, streams pass untouched.

    In a script, a number sends that event once the server has, a function is called, and CUT hangs up in mid-event.
    """
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))  # The browser's alone are passed on.
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as network,
        httpx.Client(cookies=no_cookies, trust_env=False, timeout=60) as network.http,
    ):
        network.upstream, network.scripts, network.requests = str(upstream).rstrip("/"), list(scripts), []
        network.replays, network.answers_to_lose = True, 0
        network.url = f"http://127.0.0.1:{network.server_port}"
        threading.Thread(target=network.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield network
        finally:
            network.shutdown()
