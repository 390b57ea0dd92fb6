"""Starting and stopping the explorer's server."""

import secrets
import socket
import threading
from collections.abc import Callable
from html import escape
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

import polars as pl

from cliplake.errors import UsageError, import_extra
from cliplake.query.arguments import whole_number
from cliplake.query.lake import Lake


class Explorer:
    """A running explorer, as `Lake.explore` gives it. A notebook shows its page.

    It runs in a thread of this process until it is closed, or the process ends.

    Attributes
    ----------
    address : str
        Where a browser finds the page. It holds the token, so whoever has it can read the lake.

    Examples
    --------
    >>> with lake.explore() as explorer:
    ...     explorer.address.startswith("http://127.0.0.1:")
    True
    """

    def __init__(
        self,
        current: Callable[[], Lake],
        selection: pl.DataFrame | None = None,
        *,
        edit: bool = False,
        host: str = "127.0.0.1",
        port: int = 0,
        proxy: str | None = None,
    ) -> None:
        import_extra("starlette", extra="explore")
        uvicorn = import_extra("uvicorn", extra="explore")
        from cliplake.explorer.app import Site
        from cliplake.explorer.guard import Guard

        site = Site(current, {} if selection is None else {"selection": selection}, edit=edit)
        listener = _listen(host, whole_number("port", port, 0, 65535))
        bound, port = listener.getsockname()[:2]
        is_public = not ip_address(bound).is_loopback
        name = socket.gethostname() if ip_address(bound).is_unspecified else host
        base = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
        names = [name.lower()] if is_public else []
        if proxy is not None:
            base = proxy.replace("{port}", str(port)).rstrip("/")
            names += filter(None, [urlsplit(base).hostname])
        token = secrets.token_hex(16)
        self.address = f"{base}/{token}/"
        config = uvicorn.Config(
            Guard(site.app(), token, names, is_public),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._serve, args=(listener,), daemon=True)
        self._thread.start()

    def _serve(self, listener: socket.socket) -> None:
        # An older uvicorn leaves the socket open if it is stopped while it starts.
        with listener:
            self._server.run([listener])

    def wait(self) -> None:
        """Block until the explorer is closed from another thread, or Ctrl-C is pressed."""
        # Once Polars has installed its handler, Ctrl-C does not end a wait without a timeout.
        while self._thread.is_alive():
            self._thread.join(0.2)

    def close(self) -> None:
        """Stop the server, and free its port."""
        self._server.should_exit = True
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Explorer: {self.address}"

    def _repr_html_(self) -> str:
        address = escape(self.address)
        style = "width: 100%; height: 720px; border: 1px solid #8884; border-radius: 6px"
        return (
            f'<iframe src="{address}" title="cliplake explorer" style="{style}"></iframe>'
            f'<a href="{address}" target="_blank" rel="noreferrer">Open in a new tab</a>'
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"cannot listen on {host}, port {port}: {error.strerror}; choose another, or leave "
            "the port out to get a free one"
        ) from error
    # Without this, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
