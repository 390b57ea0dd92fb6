import pytest

import cliplake
from cliplake.storage.stores import retries
from tests.catalog.sources.files.servers import hub, s3, waits, web  # noqa: F401
from tests.end_to_end.remote.lakes import write_source


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPLAKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(retries, "FIRST_PATIENCE_S", 0.1)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("remote") / "source")


@pytest.fixture(scope="session")
def folder(source):
    """That source as a local lake. Shared, so never written to."""
    cliplake.ingest(source, source.with_name("lake"))
    return source.with_name("lake")
