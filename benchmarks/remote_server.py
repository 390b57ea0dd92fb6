"""SeaweedFS on loopback, and a proxy that delays, counts and breaks the requests to it."""

import asyncio
import ctypes
import json
import multiprocessing
import os
import random
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

HOST, BUCKET, KEY, REGION = "127.0.0.1", "benchmark", "dummy", "us-east-1"
_START_S = 60


class Dials(ctypes.Structure):
    """What the proxy is to do, and what it has seen."""

    _fields_ = (
        ("delay_s", ctypes.c_double),
        ("fault_rate", ctypes.c_double),
        ("requests", ctypes.c_int64),
        ("faults", ctypes.c_int64),
        ("reply_bytes", ctypes.c_int64),
    )


def use_endpoint(port: int) -> None:
    """Give every client dummy keys, so that none looks for real ones."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=KEY,
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_REGION=REGION,
        AWS_ENDPOINT_URL=f"http://{HOST}:{port}",
        AWS_METADATA_ENDPOINT=f"http://{HOST}:{port}",
        AWS_EC2_METADATA_DISABLED="true",
    )


@contextmanager
def seaweedfs(folder: Path) -> Iterator[int]:
    """The port of an S3 server with one empty bucket."""
    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": KEY}]}
    config = {"identities": [identity | {"actions": ["Admin", "Read", "List", "Write"]}]}
    (folder / "s3.json").write_text(json.dumps(config))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in names]
        ports = {name: one.getsockname()[1] for name, one in zip(names, held, strict=True)}
    # By default it listens on the machine's outer address, and has an Iceberg port too.
    options = ports | {
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 32,
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "filer.localSocket": folder / "filer.sock",
    }
    command = ["weed", f"-logdir={folder}", "server", *(f"-{k}={v}" for k, v in options.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + _START_S
            while (HOST, ports["s3.port"]) not in (listening := _listening(server.pid)):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((folder / "log").read_text()[-2000:])
                time.sleep(0.1)
            assert {host for host, _ in listening} == {HOST}, listening
            use_endpoint(ports["s3.port"])
            _create_bucket()
            yield ports["s3.port"]
        finally:
            server.kill()
            for part in parts:  # no option moves these
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(True)


def _listening(process: int) -> set[tuple[Any, ...]]:
    sockets = psutil.Process(process).net_connections()
    return {tuple(one.laddr) for one in sockets if one.status == psutil.CONN_LISTEN}


def _create_bucket() -> None:
    import boto3  # type: ignore[import-untyped]

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY, "region_name": REGION}
    client = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"], **keys)
    client.create_bucket(Bucket=BUCKET)


@contextmanager
def proxy(server_port: int) -> Iterator[tuple[int, Dials]]:
    """The port and dials of a proxy, in a process of its own, for requests without a body."""
    context = multiprocessing.get_context("spawn")
    dials = context.RawValue(Dials)
    with socket.create_server((HOST, 0), backlog=1024) as listener:
        process = context.Process(target=_serve, args=(listener, server_port, dials), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1], dials
        finally:
            process.kill()


def _serve(listener: socket.socket, server_port: int, dials: Dials) -> None:
    async def serve() -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(
            lambda: _FromClient(server_port, dials), sock=listener, backlog=1024
        )
        await server.serve_forever()

    random.seed(0)
    asyncio.run(serve())


class _FromClient(asyncio.Protocol):
    def __init__(self, server_port: int, dials: Dials) -> None:
        self.dials, self.cuts_reply, self._request = dials, False, b""
        self._loop = asyncio.get_running_loop()
        self._server = self._loop.create_task(
            self._loop.create_connection(lambda: _FromServer(self), HOST, server_port)
        )

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def data_received(self, data: bytes) -> None:
        self._request += data
        if self._request.endswith(b"\r\n\r\n"):
            self.dials.requests += 1
            self._loop.call_later(self.dials.delay_s, self._forward, self._request)
            self._request = b""

    def connection_lost(self, error: Exception | None) -> None:
        self._server.add_done_callback(lambda made: made.result()[0].close())

    def _forward(self, request: bytes) -> None:
        draw = random.random()
        self.dials.faults += draw < self.dials.fault_rate
        if draw < self.dials.fault_rate / 2:
            self.transport.write(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
            return
        self.cuts_reply = draw < self.dials.fault_rate
        self._server.add_done_callback(lambda made: made.result()[0].write(request))


class _FromServer(asyncio.Protocol):
    def __init__(self, client: _FromClient) -> None:
        self._client = client

    def data_received(self, data: bytes) -> None:
        client = self._client
        client.dials.reply_bytes += len(data)
        if not client.transport.is_closing():
            client.transport.write(data[: len(data) * 3 // 4] if client.cuts_reply else data)
        if client.cuts_reply:
            client.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._client.transport.close()
