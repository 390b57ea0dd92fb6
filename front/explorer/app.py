"""The explorer's routes. Each reads its request, and hands it to one function."""

import asyncio
import os
import shutil
import tempfile
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import polars as pl
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from cliplake.api import open as open_lake
from cliplake.errors import CliplakeError, NotFetchedError, UsageError
from cliplake.explorer.browsing import Browser, Query
from cliplake.explorer.cards import CardsRequest, result_cards
from cliplake.explorer.clip_page import ClipRequest, clip_page
from cliplake.explorer.edits import Edit, Editor, Target, selection_of
from cliplake.explorer.limits import watched
from cliplake.explorer.reels import PageRequest, PixelRequest, Reels
from cliplake.explorer.search import MapRequest, Search, coverage_map, search
from cliplake.query.lake import Lake

_Asked = TypeVar("_Asked")
_Handler = Callable[[Request], Awaitable[Response]]


class Site:
    """`current` gives the lake as it should be shown when the page is loaded."""

    def __init__(
        self, current: Callable[[], Lake], lent: Mapping[str, pl.DataFrame], *, edit: bool
    ) -> None:
        self._current, self._lent = current, lent
        self._editor = Editor() if edit else None
        self._readers = asyncio.Semaphore(os.cpu_count() or 1)
        self._look_at(lake := current())
        if edit and lake._is_pinned:
            raise UsageError("a lake opened at a snapshot cannot be edited; open it without one")
        # The first counts are worked out while the browser is still loading the page.
        self._warming = threading.Thread(target=self._warm_up)
        self._warming.start()

    def app(self) -> Starlette:
        routes = [
            Route("/lake", self._lake),
            Route("/schema", self._schema),
            Route("/search", self._posted(search, Search), methods=["POST"]),
            Route("/cards", self._posted(result_cards, CardsRequest), methods=["POST"]),
            Route("/map", self._posted(coverage_map, MapRequest), methods=["POST"]),
            Route("/clip", self._posted(clip_page, ClipRequest), methods=["POST"]),
            Route("/pictures", self._pictures),
            Route("/pixel", self._pixel),
            Route("/selection.jsonl", self._export),
            Route("/fetch-size", self._posted(_fetch_size, Target), methods=["POST"]),
            Route("/edit", self._edit, methods=["POST"]),
            Route("/undo", self._undo, methods=["POST"]),
        ]
        mounts = [
            Mount("/api", routes=routes),
            Mount("/player", StaticFiles(packages=[("cliplake.query.display", "player")])),
            Mount("/", StaticFiles(packages=[("cliplake.explorer", "page")], html=True)),
        ]
        failures = (CliplakeError, msgspec.MsgspecError, OSError)
        return Starlette(routes=mounts, exception_handlers=dict.fromkeys(failures, _failure))

    def _warm_up(self) -> None:
        with suppress(CliplakeError):  # the page's own request will show it
            search(self.browser, Search(self.browser.first_query))

    def _look_at(self, lake: Lake) -> None:
        self.browser, self._reels = Browser(lake, self._lent), Reels(lake._engine)

    def _posted(self, answer: Callable[[Browser, _Asked], object], kind: type[_Asked]) -> _Handler:
        async def handle(request: Request) -> Response:
            asked, browser = msgspec.json.decode(await request.body(), type=kind), self._browser()
            if self._warming.is_alive():
                await asyncio.to_thread(self._warming.join)
            return _json(await watched(request, browser.engine, lambda: answer(browser, asked)))

        return handle

    def _browser(self) -> Browser:
        """The lake moves on with each edit, and in a notebook with the user's own commits."""
        if self.browser.lake._engine is not self.browser.engine:
            self._look_at(self.browser.lake)
        return self.browser

    def _lake(self, request: Request) -> Response:
        if (lake := self._current()).snapshot != self.browser.lake.snapshot:
            self._look_at(lake)
        editing = {
            "canEdit": bool(self._editor),
            "lastEdit": self._editor and self._editor.last_edit,
        }
        return _json(self._browser().describe() | editing)

    def _schema(self, request: Request) -> Response:
        return _json(self._browser().schema())

    async def _pictures(self, request: Request) -> Response:
        asked = _from_address(request, PageRequest)
        async with self._readers:
            if await request.is_disconnected():  # its card has been scrolled away
                return Response(status_code=204)
            image, kind = await asyncio.to_thread(self._reels.page, asked)
        return Response(image, headers={"cache-control": "private, max-age=3600"}, media_type=kind)

    def _pixel(self, request: Request) -> Response:
        return _json(self._reels.pixel(_from_address(request, PixelRequest)))

    async def _export(self, request: Request) -> Response:
        query, browser = _from_address(request, Query), self._browser()
        selection = await watched(request, browser.engine, lambda: browser.selection(query))
        folder = Path(tempfile.mkdtemp(prefix="cliplake-"))
        try:
            path = await asyncio.to_thread(selection.export, folder / "selection.jsonl")
        except BaseException:
            shutil.rmtree(folder)
            raise
        removal = BackgroundTask(shutil.rmtree, folder)
        return FileResponse(path, filename=path.name, background=removal)

    async def _edit(self, request: Request) -> Response:
        if self._editor is None:
            return _read_only()
        edit, browser = msgspec.json.decode(await request.body(), type=Edit), self._browser()
        selection = await watched(request, browser.engine, lambda: selection_of(browser, edit))
        return _json(await asyncio.to_thread(self._editor.apply, browser, selection, edit))

    def _undo(self, request: Request) -> Response:
        if self._editor is None:
            return _read_only()
        lake = self._browser().lake
        return _json(self._editor.undo(lake, latest=open_lake(lake.location).snapshot))


def _fetch_size(browser: Browser, target: Target) -> str:
    return str(selection_of(browser, target).fetch_size())


def _from_address(request: Request, kind: type[_Asked]) -> _Asked:
    return msgspec.convert(dict(request.query_params), kind, strict=False)


def _json(value: Any, status: int = 200) -> Response:
    headers = {"cache-control": "no-store"}
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def _failure(request: Request, error: Exception) -> Response:
    return _json({"error": str(error), "isUnfetched": isinstance(error, NotFetchedError)}, 400)


def _read_only() -> Response:
    return _json({"error": "this explorer only reads; start it with --edit to make changes"}, 403)
