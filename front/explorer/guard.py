"""Who may ask: whoever has the token, from a page and under a host name that are the explorer's."""

import secrets
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class Guard:
    """The token is the first part of every path, so that relative addresses carry it.

    Only names are checked, not ports, which a tunnel may change.
    """

    def __init__(self, app: ASGIApp, token: str, names: Collection[str], is_public: bool) -> None:
        self._app, self._token, self._names, self._is_public = app, token, names, is_public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        token, slash, rest = scope["path"].removeprefix("/").partition("/")
        answer: ASGIApp | None = self._refusal(Headers(scope=scope), token)
        if answer is None:
            answer = self._app if slash else RedirectResponse(f"{token}/")
        await answer({**scope, "path": f"/{rest}"}, receive, send_with_headers)

    def _refusal(self, headers: Headers, token: str) -> Response | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._is_ours(host):
            reason = "This host name is not the explorer's. Behind a proxy, start it with --proxy."
        elif origin is not None and not self._is_own_page(origin, host):
            reason = "Only the explorer's own page may ask this."
        elif not secrets.compare_digest(token.encode(), self._token.encode()):
            reason = "Open the whole address that `cliplake explore` printed, with its token."
        else:
            return None
        return PlainTextResponse(reason, 403)

    def _is_own_page(self, origin: str, host: str) -> bool:
        """A proxy may put its own Host in place of the one that the browser asked."""
        place = origin.partition("://")[2]
        return place == host or _name_in(place) in self._names

    def _is_ours(self, host: str) -> bool:
        """Another site can point a name of its own at this machine, but not a numeric address."""
        name = _name_in(host)
        try:
            return ip_address(name).is_loopback or self._is_public
        except ValueError:
            return name == "localhost" or name in self._names


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
