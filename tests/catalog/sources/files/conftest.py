import sys
import tempfile
import time

import pytest

from tests.catalog.sources.files.servers import hub, s3, web  # noqa: F401


@pytest.fixture
def scratch_files(tmp_path_factory, monkeypatch):
    """A function that lists the temporary files of this test."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which are recorded and skipped. Other threads sleep as usual."""
    recorded, real_sleep = [], time.sleep

    def sleep(seconds):
        caller = sys._getframe(1).f_globals["__name__"]
        is_retry = caller.startswith(("huggingface_hub.", "cliplake.catalog.sources.files."))
        (recorded.append if is_retry else real_sleep)(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    return recorded
