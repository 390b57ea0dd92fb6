"""Servers on loopback for the real clients: S3 (moto), a plain web server, and a small Hub.

Import the fixtures `s3`, `web` and `hub` into a test module, or use the classes directly.
"""

import hashlib
import json
import logging
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

from cliplake.storage.callers import pause_while_wanted
from cliplake.storage.stores import retries


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner = self.server.owner
        path = unquote(urlsplit(self.path).path)
        owner.requests.append((self.command, path))
        fault = owner.fault(self.command, path)
        if isinstance(fault, int):
            self.reply(fault, headers=owner.fault_headers)
        else:
            self.cut_short = fault == "cut"
            owner.answer(self, path)

    do_HEAD = do_GET
    cut_short = False

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            body = body[: len(body) // 2] if self.cut_short else body
            self.server.owner.sent.append(len(body))
            self.wfile.write(body)

    def send_file(self, content):
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'}
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not wanted or not self.server.owner.has_ranges:
            return self.reply(200, content, headers)
        first, last = wanted.groups()
        start = int(first) if first else max(0, len(content) - int(last))
        stop = min(int(last) + 1, len(content)) if first and last else len(content)
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        return self.reply(206, content[start:stop], headers)

    def log_message(self, *args):
        pass


class _Running:
    def _start(self, server):
        self._server = server
        server.socket.listen(256)  # clients open many connections at once
        self.url = f"http://127.0.0.1:{server.server_port}"
        self.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def gets(self, suffix=""):
        """The paths of the GET requests so far that end with a suffix."""
        return [path for verb, path in self.requests if verb == "GET" and path.endswith(suffix)]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class WebServer(_Running):
    """Serves a folder. `fault(verb, path)` may give an HTTP status, or "cut" for half a body."""

    def __init__(self, folder=None):
        self.folder, self.has_ranges, self.sent = folder, True, []
        self.fault = lambda verb, path: None
        self.fault_headers = {}
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.owner = self
        server.handle_error = lambda *args: None  # clients hang up on what they do not want
        self._start(server)

    def fail_next(self, suffix, *faults):
        """Answer the next GET requests for paths with a suffix by these faults, in order."""
        left = list(faults)
        self.fault = lambda verb, path: (
            left.pop(0) if left and verb == "GET" and path.endswith(suffix) else None
        )

    def publish(self, folder):
        self.folder = Path(folder).parent
        return f"{self.url}/{quote(Path(folder).name)}"

    def answer(self, handler, path):
        file = self.folder / path.lstrip("/")
        return handler.send_file(file.read_bytes()) if file.is_file() else handler.reply(404)


class HubServer(WebServer):
    """One dataset repository: revisions, a paged tree, and files behind a redirect."""

    PAGE = 50

    def __init__(self):
        super().__init__()
        self.repository, self.commits, self.tags = "lab/clips", {}, {}
        self.tokens, self.cdn_url = [], ""

    def publish(self, folder, tag="main"):
        """Commit the files of a folder as they are now, and move a tag there."""
        commit = self.tags[tag] = hashlib.sha1(uuid.uuid4().bytes).hexdigest()
        self.commits[commit] = _contents(folder)
        return f"hf://datasets/{self.repository}"

    def answer(self, handler, path):
        pattern = rf"(?:/api)?/datasets/{self.repository}/(revision|tree|resolve)/([^/]+)/?(.*)"
        self.tokens.append((path, handler.headers.get("Authorization")))
        if stored := re.fullmatch(r"/cdn/(\w+)/(.*)/content", path):
            return handler.send_file(self.commits[stored[1]][stored[2]])
        if not (route := re.fullmatch(pattern, urlsplit(handler.path).path)):
            return handler.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        kind, revision, name = map(unquote, route.groups())
        commit = self.tags.get(revision, revision)
        if commit not in self.commits:
            return handler.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind == "revision":
            return handler.reply(200, json.dumps({"id": self.repository, "sha": commit}).encode())
        if kind == "resolve" and name in self.commits[commit]:
            location = self.cdn_url + quote(f"/cdn/{commit}/{name}/content")
            return handler.reply(302, headers={"Location": location})
        entries = [
            {"type": "file", "path": at, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for at, data in self.commits[commit].items()
            if at.startswith(f"{name}/".lstrip("/"))
        ]
        if kind == "resolve" or not entries:
            return handler.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        first = int(parse_qs(urlsplit(handler.path).query).get("cursor", [0])[0])
        last = first + self.PAGE
        link = {"Link": f'<{self.url}{urlsplit(handler.path).path}?cursor={last}>; rel="next"'}
        page = json.dumps(entries[first:last]).encode()
        return handler.reply(200, page, link if last < len(entries) else None)


class S3Server(_Running):
    """moto, with a new bucket. Point AWS_ENDPOINT_URL at `.url`."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        app, one_at_a_time = create_backend_app("s3"), threading.Lock()

        def logged(environ, start_response):
            self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
            if fault := self.fault(environ["REQUEST_METHOD"], environ["PATH_INFO"]):
                environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
                start_response(f"{fault} Fault", list(self.fault_headers.items()))
                return [self.fault_body]
            with one_at_a_time:  # moto checks and writes in two steps; S3 does not
                return app(environ, start_response)

        self.fault, self.fault_headers, self.fault_body = lambda verb, path: None, {}, b""
        self._start(make_server("127.0.0.1", 0, logged, threaded=True))
        self._client = app.test_client()
        self.bucket = f"bucket-{uuid.uuid4().hex[:12]}"
        self.put("", b"")

    def put(self, key, content):
        headers = {"Authorization": "AWS dummy:dummy", "Content-Type": "application/octet-stream"}
        path = quote(f"/{self.bucket}/{key}" if key else f"/{self.bucket}")
        assert self._client.put(path, data=content, headers=headers).status_code == 200

    def publish(self, folder, prefix="data"):
        for name, content in _contents(folder).items():
            self.put(f"{prefix}/{name}", content)
        return f"s3://{self.bucket}/{prefix}"


def _contents(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


@pytest.fixture
def hub(monkeypatch):
    with HubServer() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture
def s3(monkeypatch):
    with S3Server() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", server.url)
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries. They are recorded, and move a thread's clock on at once."""
    recorded, thread, run = [], threading.local(), retries.Retries.run

    # A thread that still retries a request of an earlier test never gets this clock.
    def run_on_the_clock(self, attempt):
        thread.now = getattr(thread, "now", 1.0)
        return run(self, attempt)

    def now():
        return getattr(thread, "now", time.monotonic())

    def pause(seconds):
        if not hasattr(thread, "now") or not pause_while_wanted(0):
            return pause_while_wanted(seconds)
        recorded.append(seconds)
        thread.now += seconds
        return True

    monkeypatch.setattr(retries.Retries, "run", run_on_the_clock)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=now))
    monkeypatch.setattr(retries, "pause_while_wanted", pause)
    return recorded
