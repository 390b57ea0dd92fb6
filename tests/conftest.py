import os
import signal
from pathlib import Path

import pytest

# Cloud clients read these at import, and would otherwise look for real services and credentials.
NOWHERE = "127.0.0.1:9"
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_REGION="us-east-1",
    AWS_ENDPOINT_URL=f"http://{NOWHERE}",
    AWS_METADATA_ENDPOINT=f"http://{NOWHERE}",
    AWS_EC2_METADATA_DISABLED="true",
    HF_ENDPOINT=f"http://{NOWHERE}",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
)


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """Real files that are kept beside the checkout, not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def toy_source(tmp_path_factory):
    """The generated dataset in the shape of Toy v2.1. Shared, so never modified."""
    from cliplake.demo import write_toy

    return write_toy(tmp_path_factory.mktemp("toy") / "source", size=16)


@pytest.fixture(scope="session")
def toy_lake(toy_source):
    """That dataset, ingested whole. Shared, so never written to."""
    import cliplake

    return cliplake.ingest(toy_source, toy_source.with_name("lake"))
