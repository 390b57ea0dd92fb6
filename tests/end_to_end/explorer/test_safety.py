import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from cliplake.cli import main
from cliplake.errors import UsageError
from cliplake.explorer import limits
from cliplake.explorer.browsing import Browser
from tests.end_to_end.explorer.client import ALL, ENDLESS, Client


def test_each_request_needs_the_token_a_known_host_and_its_own_origin(client):
    here = client.address.netloc
    for path in ("/", "/api/lake", "/wrong/api/lake", "/%C3%A9/", client.address.path[:-2] + "/"):
        assert client.raw(path)[0] == 403
    for headers in ({"Host": "elsewhere.test"}, {"Host": "["}, {"Origin": "http://localhost:1"}):
        assert client.raw("api/lake", **headers)[0] == 403
    assert client.raw("api/search", {"sql": ALL}, Origin="null")[0] == 403
    assert client.raw("api/search", {"sql": ALL}, Origin=f"http://{here}")[0] == 200
    tunnel = {"Host": "localhost:9999", "Origin": "http://localhost:9999"}
    assert client.raw("api/search", {"sql": ALL}, **tunnel)[0] == 200
    assert client.raw("../server.py")[0] == 404


def test_a_proxy_gives_the_address_and_its_name_is_let_in(varied):
    with varied.explore(proxy="https://hub.test/user/me/proxy/{port}/") as explorer:
        pattern = r"https://hub\.test/user/me/proxy/(\d+)/(\w{32})/"
        port, token = re.fullmatch(pattern, explorer.address).groups()
        client = Client(f"http://127.0.0.1:{port}/{token}/")
        assert client.raw("api/lake", Host="hub.test", Origin="https://hub.test")[0] == 200
        assert client.raw("api/lake", Host="other.test")[0] == 403


def test_it_only_reads_and_sql_keeps_its_sandbox(client, tmp_path):
    edit = {"sql": ALL, "snapshot": 1, "action": "drop"}
    assert "--edit" in client.refusal("edit", edit)
    assert "--edit" in client.refusal("undo", {})
    (tmp_path / "ids.csv").write_text("sample_id\nclip00\n")
    assert "reads only the lake" in client.refusal("search", {"sql": f"from '{tmp_path}/ids.csv'"})
    assert "one SELECT" in client.refusal("search", {"sql": f"copy clips to '{tmp_path}/a.csv'"})
    assert "Expected `str`" in client.refusal("search", {"sql": 3})
    assert "no clip" in client.refusal("clip", {"item": {"sample_id": "nope"}})


def test_a_query_is_stopped_at_its_limits(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MOST_SECONDS", 0.1)
        assert "ran for 0.1 s" in client.refusal("search", {"sql": ENDLESS})
    monkeypatch.setattr(limits, "MOST_BYTES", 50_000_000)
    huge = "select 'clip00' as sample_id, range from range(1e8::bigint)"
    assert "took 50 MB of memory" in client.refusal("search", {"sql": huge})
    assert client.search()["count"] == 30


def test_a_query_stops_when_its_page_hangs_up(varied, monkeypatch):
    began, ended, select = threading.Event(), threading.Event(), Browser._select

    def observed(browser, query):
        began.set()
        try:
            return select(browser, query)
        finally:
            ended.set()

    monkeypatch.setattr(Browser, "_select", observed)
    monkeypatch.setattr(limits, "MOST_SECONDS", 1000)
    with varied.explore() as explorer:
        connection = Client(explorer.address).send("api/search", {"sql": ENDLESS})
        assert began.wait(100)
        connection.close()
        assert ended.wait(100)


def test_a_taken_port_is_explained(varied):
    taken = socket.create_server(("127.0.0.1", 0))
    with taken, pytest.raises(UsageError, match="cannot listen"):
        varied.explore(port=taken.getsockname()[1])


def test_the_browser_gets_the_token_in_a_private_file(varied, monkeypatch, capsys):
    opened = []

    def look(uri):
        page = Path(url2pathname(urlsplit(uri).path))
        opened.extend([uri, page, page.read_text(), page.parent.stat().st_mode & 0o777])
        raise KeyboardInterrupt

    monkeypatch.setattr("webbrowser.open", look)
    with pytest.raises(SystemExit, match="0"):
        main(["explore", varied.location])
    address, (uri, page, html, mode) = capsys.readouterr().out.strip(), opened
    assert address.split("/")[-2] not in uri and f'url={address}"' in html
    assert mode == 0o700 and not page.exists()


def test_the_command_prints_its_address_first_and_ends_on_ctrl_c(varied):
    command = [sys.executable, "-m", "cliplake", "explore", varied.location, "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            assert Client(address).search()["count"] == 30
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stdout.read()
    assert process.returncode == 0
