import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

import truetune as tt
from truetune.io import downloads


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        query = dict(parse_qsl(url.query))
        server.asked.append((url.path, query))
        fault = server.fault(url.path, query)
        status, body = 200, json.dumps(server.answer(url.path, query)).encode()
        if fault == "hang up":
            return
        if isinstance(fault, int):
            status, body = fault, b'{"msg": "refused"}'
        elif isinstance(fault, bytes):
            body = fault
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429 and server.retry_after:
            self.send_header("Retry-After", server.retry_after)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def pauses(monkeypatch):
    """The waits of a download, which take no time."""
    waits = []
    monkeypatch.setattr(downloads, "sleep", waits.append)
    monkeypatch.setattr(downloads, "monotonic", lambda: sum(waits))
    return waits


@pytest.fixture
def server(pauses, monkeypatch):
    """Serves `answer(path, query)`, unless `fault(path, query)` gives a status, a body, "cut" or "hang up"."""
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked, served.fault, served.retry_after = [], lambda path, query: None, None
        served.address = f"http://127.0.0.1:{served.server_port}"

        def fetch(source, names, **options):
            served.asked.clear()
            return tt.fetch_data(source, names, address=served.address, **{"out": "got"} | options)

        def stumble(*faults):
            """Each distinct request meets these faults before its answer. One may be a function of the path."""
            met = {}

            def fault(path, query):
                found = next(met.setdefault((path, *query.items()), iter(faults)), None)
                return found(path) if callable(found) else found

            served.fault = fault

        served.fetch, served.stumble = fetch, stumble
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()
