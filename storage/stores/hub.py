"""Requests to a dataset repository on the Hugging Face Hub, with the user's token."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from cliplake.errors import UsageError, import_extra
from cliplake.storage.stores.connection import Connection
from cliplake.storage.stores.retries import AttemptError
from cliplake.storage.stores.store import FileInfo

_ADDRESS = re.compile(
    r"hf://datasets/([\w.-]+/[\w.-]+)"
    r"(?:@(refs/(?:pr|convert|heads|tags)/[^/]+|[^/]+))?(?:/(.*))?"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")


class HubAddress(NamedTuple):
    repository: str
    revision: str  # empty where the address names none
    folder: str

    @classmethod
    def parse(cls, url: str) -> "HubAddress":
        match = _ADDRESS.fullmatch(url.rstrip("/"))
        if match is None:
            raise UsageError(f"{url}: write it as hf://datasets/owner/name[@revision][/folder]")
        repository, revision, folder = match.groups("")
        return cls(repository, unquote(revision), folder)

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://datasets/{self.repository}{revision}/{self.folder}".rstrip("/")


class HubConnection(Connection):
    """huggingface_hub's downloads have no ranges, and cost two requests of the rate limit each."""

    def __init__(self, location: str) -> None:
        repository, revision, self._folder = HubAddress.parse(location)
        usual = import_extra("huggingface_hub.constants", extra="hub").ENDPOINT
        self._endpoint = (os.environ.get("HF_ENDPOINT") or usual).rstrip("/")
        self._headers = import_extra("huggingface_hub.utils", extra="hub").build_hf_headers
        self._revision = quote(revision or "main", safe="")
        self._api_url = f"{self._endpoint}/api/datasets/{repository}"
        files_url = f"{self._endpoint}/datasets/{repository}/resolve/{self._revision}"
        super().__init__(location, f"{files_url}/{quote(self._folder)}")

    def commit(self) -> str:
        """The commit that the revision names now."""
        if _COMMIT.fullmatch(self._revision):
            return self._revision
        url = f"{self._api_url}/revision/{self._revision}?expand=sha"
        return str(self.retried("", partial(self._page, url))[0]["sha"])

    def list(self, folder: str) -> Iterator[tuple[str, FileInfo]]:
        """Every file below a folder."""
        root = f"{self._folder}/".lstrip("/")
        path = quote(f"/{root}{folder}".rstrip("/"))
        url = f"{self._api_url}/tree/{self._revision}{path}?recursive=true"
        with suppress(FileNotFoundError):
            while url:
                entries, url = self.retried(folder, partial(self._page, url))
                for entry in entries:
                    if entry["type"] == "file" and entry["path"].startswith(root):
                        info = FileInfo(entry["size"], entry["oid"])
                        yield entry["path"].removeprefix(root), info

    def which_exist(self, names: Sequence[str]) -> Sequence[bool]:
        """A listing is one request of the rate limit, where asking for each file is many."""
        folders = {name.rpartition("/")[0] for name in names}
        found = {name for folder in folders for name, _ in self.list(folder)}
        return [name in found for name in names]

    def _page(self, url: str) -> tuple[Any, str]:
        """An answer of the API, and the URL of the page after it."""
        with self.reply("GET", url) as reply:
            following = re.search(r'<([^>]*)>; *rel="next"', reply.headers.get("Link", ""))
            try:
                return json.loads(reply.read()), following[1] if following else ""
            except ValueError:
                raise AttemptError("the answer is not the Hub's", lasts=True) from None

    def _authorized(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> dict[str, str]:
        is_hub = url.startswith(f"{self._endpoint}/")  # a link to a next page could lead anywhere
        return {**self._headers(), **headers} if is_hub else headers

    def _means_absent(self, error: AttemptError) -> bool:
        return error.status == 404 and "EntryNotFound" in str(error)

    def _remedy(self, error: AttemptError) -> str:
        if "RevisionNotFound" in str(error):
            return "no such revision; give one of the repository's branches, tags or commits"
        if error.status in (401, 403, 404):
            return (
                "it is absent, private or gated; check the name, accept any terms on the "
                "dataset's page, and log in with `hf auth login` or HF_TOKEN"
            )
        if error.status == 429:
            return "the Hub's rate limit persists; log in for a higher one, or try again later"
        return "check the connection, and run the same command again"
