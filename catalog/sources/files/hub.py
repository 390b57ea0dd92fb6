"""Dataset repositories on the Hugging Face Hub, pinned to one commit."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, unquote

from cliplake.catalog.sources.files.base import FileInfo
from cliplake.catalog.sources.files.diagnosis import TransferError
from cliplake.catalog.sources.files.paths import FilesByPath, join
from cliplake.catalog.sources.files.remote import CutShortError, NoRangesError, Remote
from cliplake.errors import SourceError, UsageError, import_extra

_hub = import_extra("huggingface_hub", extra="hub")
_http = import_extra("huggingface_hub.utils", extra="hub")
_URL = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
# On a 429, the client waits for as long as the Hub asks.
_BACKOFF = {"retry_on_status_codes": (408, 429, 500, 502, 503, 504), "timeout": 60}


class Hub(Remote):
    revision: str

    def __init__(self, endpoint: str, repository: str, commit: str, folder: str, only: str) -> None:
        super().__init__(join(f"hf://datasets/{repository}", folder), only)
        self._endpoint, self._repository, self._folder = endpoint, repository, folder
        self.revision = commit

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_all"}

    @cached_property
    def _all(self) -> FilesByPath[FileInfo]:
        with _reaching(self.location):
            return _tree(self._endpoint, self._repository, self.revision, self._folder)

    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        return self._all.starting_with(prefix)

    def _stat(self, path: str) -> FileInfo | None:
        return self._all.get(path)

    def _request(self, path: str, part: range | None) -> Iterator[bytes]:
        # hf_hub_download would spend two requests of the rate limit on each file, and has no parts.
        url = _hub.hf_hub_url(
            self._repository,
            join(self._folder, path),
            repo_type="dataset",
            revision=self.revision,
            endpoint=self._endpoint,
        )
        headers = {**_http.build_hf_headers(), "Accept-Encoding": "identity"}
        if part:
            headers["Range"] = f"bytes={part.start}-{part.stop - 1}"
        with (
            _reaching(self.describe(path)),
            _http.http_stream_backoff("GET", url, headers=headers, **_BACKOFF) as response,
        ):
            _http.hf_raise_for_status(response)
            if part and response.status_code != 206:
                raise NoRangesError
            try:
                yield from response.iter_bytes()
            except Exception as error:  # the HTTP library differs between versions of the client
                raise CutShortError(error) from error


def open_hub(url: str, revision: str | None) -> Hub:
    match = _URL.fullmatch(url.rstrip("/"))
    if match is None:
        raise UsageError(f"{url}: write a Hub source as hf://datasets/owner/name[/folder]")
    repository, in_url, path = match.groups("")
    if in_url and revision and unquote(in_url) != revision:
        raise UsageError(f"{url}: the revision {revision!r} is given too; give only one")
    endpoint = _hub.HfApi(os.environ.get("HF_ENDPOINT")).endpoint.rstrip("/")
    with _reaching(url):
        commit = _resolve(endpoint, repository, revision or unquote(in_url) or "main")
        if _tree(endpoint, repository, commit, path):
            return Hub(endpoint, repository, commit, path, "")
    folder, _, name = path.rpartition("/")
    single = Hub(endpoint, repository, commit, folder, name)
    if single.stat(name) is None:
        raise SourceError(f"{url}: no such file or folder at {commit}; check the path")
    return single


def _resolve(endpoint: str, repository: str, revision: str) -> str:
    if _COMMIT.fullmatch(revision):
        return revision
    # HfApi.dataset_info does not wait out a rate limit.
    url = f"{endpoint}/api/datasets/{repository}/revision/{quote(revision, safe='')}"
    headers = _http.build_hf_headers()
    response = _http.http_backoff("GET", url, params={"expand": "sha"}, headers=headers, **_BACKOFF)
    _http.hf_raise_for_status(response)
    return str(response.json()["sha"])


@lru_cache(maxsize=4)  # a commit never changes, so each worker process lists it once
def _tree(endpoint: str, repository: str, commit: str, folder: str) -> FilesByPath[FileInfo]:
    entries = _hub.HfApi(endpoint).list_repo_tree(
        repository, folder or None, recursive=True, revision=commit, repo_type="dataset"
    )
    prefix = f"{folder}/".lstrip("/")
    try:
        return FilesByPath(
            (entry.path.removeprefix(prefix), FileInfo(entry.size, entry.blob_id))
            for entry in entries
            if hasattr(entry, "blob_id") and entry.path.startswith(prefix)
        )
    except _http.EntryNotFoundError:
        return FilesByPath(())


@contextmanager
def _reaching(where: str) -> Iterator[None]:
    try:
        yield
    except (SourceError, CutShortError, NoRangesError):
        raise
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, _http.RevisionNotFoundError):
            cause = "no such revision; give one of the repository's branches, tags or commits"
        elif status in (401, 403, 404):
            cause = (
                f"absent, private or gated (HTTP {status}); check the name, accept any terms "
                "on the dataset's page, and log in with `hf auth login` or HF_TOKEN"
            )
        elif status == 429:
            cause = "the Hub's rate limit persists; log in for a higher one, or try again later"
        else:
            cause = f"{error}; check the connection, and run the same command again"
        raise TransferError(f"{where}: {cause}") from error
