"""A resume under Lightning is exact or an error, whatever has become of the size of a step.

Ranks are fitted one after another here; test_trainers.py runs them side by side.
"""

from itertools import chain, product

import pytest

from cliplake import UsageError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# Batch size and world size. The checkpoints are of 4 steps an epoch, and there are 3 epochs.
SAME, RESHAPED, SMALLER, FEWER_RANKS, LARGER = (4, 2), (8, 1), (2, 2), (4, 1), (8, 2)


@pytest.fixture(scope="module")
def windows(bounded_lake):
    return bounded_lake.select().windows(5)[:32]


@pytest.fixture(scope="module")
def unbroken(windows):
    sampler, items = windows.epoch(), []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        items += sampler
    return items


@pytest.fixture(scope="module")
def fit(windows, tmp_path_factory):
    """Gives the items in the order of their draws. Checkpoints are named as in `plain step 6`."""
    lightning = pytest.importorskip("lightning")
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    import torch

    folder = tmp_path_factory.mktemp("checkpoints")
    loaders = {"plain": torch.utils.data.DataLoader, "stateful": stateful.StatefulDataLoader}

    class Model(lightning.LightningModule):
        def __init__(self, asks_for_steps):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.seen, self.asks_for_steps = [], asks_for_steps

        def training_step(self, batch):
            self.seen += batch.tolist()
            return self.weight.sum()

        def configure_optimizers(self):
            assert not self.asks_for_steps or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters())

    class Save(lightning.pytorch.callbacks.Checkpoint):
        def __init__(self, name):
            self.name = name

        def on_train_batch_end(self, trainer, *_):
            trainer.save_checkpoint(folder / f"{self.name} step {trainer.global_step}")

        def on_train_epoch_end(self, trainer, _):
            trainer.save_checkpoint(folder / f"{self.name} end {trainer.global_step}")

    def run(kind, sizes, checkpoint, *, place=None, reused=None, workers=0, save=None, **limit):
        asks_for_steps = limit.pop("asks_for_steps", False)
        (batch_size, world_size), by_rank = sizes, []
        for rank in range(world_size):
            sampler = reused or windows.epoch(rank=rank, world_size=world_size)
            model = Model(asks_for_steps)
            if place:
                sampler.set_epoch(*place)
            processes = {"num_workers": workers, "multiprocessing_context": "fork"}
            loader = loaders[kind](
                range(32), batch_size, sampler=sampler, **(processes if workers else {})
            )
            lightning.Trainer(
                accelerator="cpu",
                callbacks=[Save(save)] if save else [],
                enable_checkpointing=bool(save),
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                **limit,
            ).fit(model, loader, ckpt_path=checkpoint and folder / checkpoint)
            by_rank.append(model.seen)
        return list(chain.from_iterable(zip(*by_rank, strict=True)))

    for kind in loaders:
        run(kind, SAME, None, save=kind, max_epochs=2)
    run("stateful", SAME, None, save="workers", workers=1, max_epochs=2)
    return run


def limits(step, sizes):
    """The two ways to stop at the end of the third epoch."""
    steps_left = (96 - 8 * step) // (sizes[0] * sizes[1])
    return [{"max_epochs": 3}, {"max_steps": step + steps_left}]


@pytest.mark.parametrize("sizes", [SAME, RESHAPED, SMALLER, FEWER_RANKS])
def test_both_remedies_are_exact_in_the_middle_of_an_epoch(fit, unbroken, sizes):
    for limit in limits(6, sizes):
        assert fit("stateful", sizes, "stateful step 6", **limit) == unbroken[48:]
        assert fit("plain", sizes, "plain step 6", place=(1, 16), **limit) == unbroken[48:]


@pytest.mark.parametrize("sizes", [SAME, FEWER_RANKS, LARGER])
def test_any_step_may_follow_the_end_of_an_epoch(fit, unbroken, sizes):
    assert fit("plain", sizes, "plain end 4", max_epochs=3) == unbroken[32:]
    for limit in limits(4, sizes):
        assert fit("stateful", sizes, "stateful end 4", **limit) == unbroken[32:]
        assert fit("plain", sizes, "plain end 4", place=(1, 0), **limit) == unbroken[32:]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_plain_loader_does_not_guess_its_place(fit, workers):
    for checkpoint, limit in [
        ("plain step 6", {"max_epochs": 3}),
        ("plain step 6", {"max_epochs": 3, "asks_for_steps": True}),
        ("plain step 4", {"max_epochs": 3}),
        ("plain end 4", {"max_steps": 12}),
    ]:
        with pytest.raises(UsageError, match=r"StatefulDataLoader.*set_epoch\(epoch, position\)"):
            fit("plain", FEWER_RANKS, checkpoint, workers=workers, **limit)


def test_an_epoch_that_lightning_would_cut_short_is_an_error(fit):
    for kind, sizes, checkpoint, place in [
        ("stateful", LARGER, "stateful step 5", None),
        ("plain", LARGER, "plain step 5", (1, 8)),
        ("plain", SAME, "plain step 5", (1, 0)),
        ("stateful", FEWER_RANKS, "stateful step 4", None),
    ]:
        with pytest.raises(UsageError, match="draws unused"):
            fit(kind, sizes, checkpoint, place=place, max_epochs=3)


def test_workers_and_schedules_change_nothing(fit, unbroken):
    options = {"workers": 1, "max_epochs": 3}
    assert fit("stateful", FEWER_RANKS, "workers step 6", **options) == unbroken[48:]
    with pytest.raises(UsageError, match="draws unused"):
        fit("stateful", LARGER, "workers step 5", **options)
    options["asks_for_steps"] = True
    assert fit("plain", FEWER_RANKS, "plain step 6", place=(1, 16), **options) == unbroken[48:]
    assert fit("plain", FEWER_RANKS, "plain end 4", **options) == unbroken[32:]


def test_a_run_resumes_again_after_its_step_has_changed(fit, unbroken):
    fit("stateful", FEWER_RANKS, "stateful step 6", save="again", max_epochs=3)
    checkpoints = [("again step 8", 56), ("again step 10", 64), ("again end 10", 64)]
    for (checkpoint, used), limit in product(checkpoints, [{"max_epochs": 3}, {"max_steps": 18}]):
        assert fit("stateful", FEWER_RANKS, checkpoint, **limit) == unbroken[used:]


def test_a_used_sampler_goes_back_to_an_earlier_checkpoint(fit, windows, unbroken):
    sampler = windows.epoch()
    assert fit("plain", RESHAPED, None, reused=sampler, max_epochs=3) == unbroken
    assert fit("plain", RESHAPED, "plain end 4", reused=sampler, max_epochs=3) == unbroken[32:]
