"""No thread goes on retrying for a call that has failed or was interrupted."""

import signal
import subprocess
import sys
import threading
import time

import pytest

import cliplake
from cliplake import CliplakeError
from cliplake.storage.stores.locations import open_store

# Each call, after a part of the path of the files that it waits for.
CALLS = {
    "read": ("/arrays/", "cliplake.open(lake).select()['rgb'][:, ::8].read()"),
    "resize": ("/arrays/", "cliplake.open(lake).select()['rgb'].resize(24, 24).read()"),
    "batches": ("/arrays/", "list(cliplake.open(lake).select().dataset().batches(2))"),
    "show": ("/arrays/", "cliplake.open(lake).select().show()"),
    "merge": ("/arrays/", "cliplake.ingest(lake, target).select().fetch()"),
    "ingest": (".npz", "cliplake.ingest(source, target, recipe).select().fetch()"),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_ends_a_process_that_waits_for_a_busy_server(s3, folder, source, tmp_path, call):
    awaited, statement = CALLS[call]
    names = {
        "lake": s3.publish(folder, "lake"),
        "source": s3.publish(source, "source"),
        "target": str(tmp_path / "target"),
        "recipe": str(tmp_path / "recipe.toml"),
    }
    (tmp_path / "recipe.toml").write_text(str(cliplake.inspect(source)))
    s3.fault_headers = {"Retry-After": "900"}
    s3.fault = lambda verb, path: 429 if verb == "GET" and awaited in path else None

    program = f"import cliplake; globals().update({names}); {statement}"
    pipes = {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            assert "asks for a pause" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=40)[1].strip().endswith("KeyboardInterrupt")
        finally:
            process.kill()


def test_deletions_end_with_the_first_that_is_refused(s3):
    """One that went through later would come after its caller had given up the lock."""
    store, is_retrying = open_store(f"s3://{s3.bucket}/lake"), threading.Event()
    for name in ("refused", "busy"):
        store.create(name, b"content")

    def fault(verb, path):
        if path.endswith("busy"):
            is_retrying.set()
            return 429
        return 403 if is_retrying.wait(40) else None

    s3.fault, s3.fault_headers = fault, {"Retry-After": "1"}
    with pytest.raises(CliplakeError, match="403"):
        store.delete("refused", "busy")
    s3.fault = lambda verb, path: None
    time.sleep(1.5)
    assert store.read("busy") == b"content"
