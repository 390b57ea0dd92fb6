"""One policy for lakes and sources, on every kind of server."""

import gzip
import socket

import pytest

from cliplake import CliplakeError
from cliplake.catalog.sources.files import open_files
from cliplake.storage.stores.locations import open_store

READS = {
    "a source's file": lambda url: open_files(f"{url}/file.bin").read("file.bin"),
    "a lake's file": lambda url: open_store(url).read("file.bin"),
    "a lake's range": lambda url: bytes(*open_store(url).read_ranges([("file.bin", 0, 7)])),
}


@pytest.fixture(params=["s3", "web", "hub"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=READS)
def read(request, server, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/file.bin").write_bytes(b"content")
    url = server.publish(tmp_path / "root")
    return lambda: READS[request.param](url)


def test_a_new_worker_waits_out_a_busy_server(server, read, waits):
    server.fault = lambda verb, path: 503 if sum(waits) < 20 else None
    assert read() == b"content"
    assert len(waits) < 15


def test_a_worker_that_starts_during_an_outage_waits_it_out(waits):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        store = open_store(f"http://127.0.0.1:{unheard.getsockname()[1]}/lake")
        with pytest.raises(CliplakeError, match="check the connection"):
            store.read_ranges([("file.bin", 0, 7)])
    assert sum(waits) > 60


def test_a_file_that_the_server_calls_encoded_arrives_as_it_is(web, monkeypatch):
    content = gzip.compress(b"content")

    def answer(handler, path):
        handler.reply(200, content, {"Content-Encoding": "gzip"})

    monkeypatch.setattr(web, "answer", answer)
    assert open_files(f"{web.url}/file.gz").read("file.gz") == content


def test_a_wait_that_is_asked_for_is_kept_however_long(server, read, waits):
    server.fault_headers = {"Retry-After": "300"}
    refused = []
    server.fault = lambda verb, path: refused.append(path) or 429 if sum(waits) < 300 else None
    assert read() == b"content"
    assert len(waits) == 1 and 300 <= waits[0] < 301
    assert len(refused) <= 2  # a range on S3 is asked for twice


def test_a_server_that_stays_busy_is_given_up(server, read, waits):
    server.fault_headers = {"Retry-After": "600"}
    server.fault = lambda verb, path: 429
    with pytest.raises(CliplakeError, match="429"):
        read()
    assert 1800 <= sum(waits) < 1810


@pytest.mark.parametrize(("code", "passes"), [("RequestTimeout", True), ("InvalidArgument", False)])
def test_of_bad_requests_only_a_timeout_is_repeated(s3, waits, code, passes):
    s3.fault_body = f"<Error><Code>{code}</Code></Error>".encode()
    s3.fault = lambda verb, path: None if waits else 400
    store = open_store(f"s3://{s3.bucket}/lake")
    if passes:
        assert store.create("file", b"content") and store.read("file") == b"content"
    else:
        with pytest.raises(CliplakeError, match=code):
            store.create("file", b"content")
