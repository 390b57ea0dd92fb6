import tempfile

import pytest

from tests.catalog.sources.files.servers import hub, s3, waits, web  # noqa: F401


@pytest.fixture
def scratch_files(tmp_path_factory, monkeypatch):
    """A function that lists the temporary files of this test."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: [path for path in folder.rglob("*") if path.is_file()]
