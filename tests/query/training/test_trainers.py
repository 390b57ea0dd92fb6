"""Under the real torchrun, accelerate, Lightning and torchdata, each draw is used exactly once."""

import json
import os
import re
import socket
import subprocess
import sys
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import pytest

from cliplake import UsageError

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
    pytest.mark.filterwarnings("ignore:'set_vital' is deprecated"),
]


@pytest.fixture
def two_ranks(bounded_lake, unbroken, tmp_path):
    def run(stack, *libraries):
        if not all(map(find_spec, ["torch", stack, *libraries])):
            pytest.skip(f"{stack} is not installed")
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        launch += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
        subprocess.run(
            [*launch, Path(__file__).with_name("ranks.py"), stack, bounded_lake.location, tmp_path],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
            cwd=tmp_path,
            check=True,
            timeout=220,
        )
        first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
        steps = [sorted(unbroken[at : at + 8]) for at in range(0, 96, 8)]
        resumed = [name for name in first if name.startswith("resumed")]
        trained = {
            name: [sorted(a + b) for a, b in zip(first[name], second[name], strict=True)]
            for name in resumed
        }
        assert resumed and [name for name in resumed if trained[name] != steps] == []
        return first, second

    return run


@pytest.mark.slow
def test_torchrun(two_ranks, unbroken):
    first, second = two_ranks("torch")
    assert (first["made early"], second["made early"]) == (unbroken[0:32:2], unbroken[1:32:2])
    assert first["alone"] == second["alone"] == unbroken[:32]
    assert (first["evaluation"], second["evaluation"]) == ([0, 2, 4], [1, 3])


@pytest.mark.slow
def test_accelerate(two_ranks, windows):
    first, _ = two_ranks("accelerate", "torchdata")
    assert "register_for_checkpointing" in first["epoch unknown"]
    assert "skip_first_batches" in first["skipped twice"]
    assert "drop_last=True" in first["uneven"]
    assert first["uneven, dropped"] == list(windows[:13].epoch())[:8]
    assert first["evaluation"] == list(range(13))


@pytest.mark.slow
def test_lightning(two_ranks, unbroken):
    first, second = two_ranks("lightning", "torchdata")
    assert "StatefulDataLoader" in first["place unknown"]
    assert (first["wrapped"], second["wrapped"]) == (unbroken[0:32:2], unbroken[1:32:2])


@pytest.mark.slow
def test_the_guides_examples_for_other_stacks(toy_lake, tmp_path):
    """They run in a process of their own, as JAX does not survive the forks of later tests."""
    if not all(map(find_spec, ["accelerate", "jax", "lightning", "torchdata"])):
        pytest.skip("the trainers extra is not installed")
    guide = (Path(__file__).parents[3] / "docs/training.md").read_text()
    blocks = re.findall(r"^```(python|py)\n(.*?)^```", guide, re.M | re.S)
    assert sum(language == "py" for language, _ in blocks) == 3
    script = "".join(code for _, code in blocks[:5]).replace(
        "cliplake-demo/lake", toy_lake.location
    )
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def loader_of(sampler, workers, kind="torch.utils.data:DataLoader", batch_size=5):
    module, name = kind.split(":")
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    kind = getattr(pytest.importorskip(module), name)
    return kind(range(32), batch_size, sampler=sampler, **options)


def items_of(batches):
    return [item for batch in batches for item in batch.tolist()]


def rest_of_run(sampler, loader, first_epoch):
    items = []
    for epoch in range(first_epoch, 3):
        sampler.set_epoch(epoch)
        items += items_of(loader)
    return items


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [1, 5, 7, None])
def test_a_state_counts_what_the_loop_was_given(windows, unbroken, workers, steps):
    sampler, resumed = windows.epoch(), windows.epoch()
    sampler.set_epoch(1)
    seen = items_of(islice(loader_of(sampler, workers), steps))
    resumed.load_state_dict(sampler.state_dict())
    assert seen + rest_of_run(resumed, loader_of(resumed, 0, batch_size=3), 1) == unbroken[32:]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("steps", "first_epoch"), [(2, 1), (7, 1), (7, 2), (None, 2)])
def test_a_stateful_loader_resumes(windows, unbroken, workers, steps, first_epoch):
    sampler, resumed = windows.epoch(), windows.epoch()
    kind = "torchdata.stateful_dataloader:StatefulDataLoader"
    loader, again = loader_of(sampler, workers, kind), loader_of(resumed, workers, kind)
    sampler.set_epoch(1)
    seen = items_of(islice(loader, steps))
    again.load_state_dict(loader.state_dict())
    assert seen + rest_of_run(resumed, again, first_epoch) == unbroken[32:]


def test_a_stateful_loader_brings_its_epoch(windows, unbroken):
    sampler, kind = windows.epoch(), "torchdata.stateful_dataloader:StatefulDataLoader"
    sampler.set_epoch(1)
    loader = loader_of(sampler, 0, kind)
    for steps, rest in [(2, unbroken[42:64]), (None, unbroken[32:64])]:
        items_of(islice(loader, steps))
        again = loader_of(resumed := windows.epoch(), 0, kind)
        again.load_state_dict(loader.state_dict())
        assert items_of(again) == rest
    again.load_state_dict(loader.state_dict())
    with pytest.raises(UsageError, match="start the loop at epoch 1"):
        rest_of_run(resumed, again, 0)
