"""A resume under Lightning is exact or an error, wherever the run stopped and whatever its step.

Ranks are fitted one after another here; test_trainers.py runs them side by side.
"""

from datetime import timedelta
from functools import partial, partialmethod
from itertools import chain, product

import pytest

from cliplake import UsageError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# Batch size and world size. The checkpoints are of 4 steps an epoch, and there are 3 epochs.
SAME, RESHAPED, SMALLER, FEWER_RANKS, LARGER = (4, 2), (8, 1), (2, 2), (4, 1), (8, 2)
MODEL_OPTIONS = ("asks_for_steps", "stops_at", "fails_at", "is_out_of_time")


@pytest.fixture(scope="module")
def fit(windows, tmp_path_factory):
    """Gives the items in the order of their draws. Checkpoints are named as in `plain step 6`."""
    lightning = pytest.importorskip("lightning")
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    import torch

    folder = tmp_path_factory.mktemp("checkpoints")
    loaders = {"plain": torch.utils.data.DataLoader, "stateful": stateful.StatefulDataLoader}

    class Model(lightning.LightningModule):
        def __init__(self, make_loader, **behaviour):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.seen, self.validated, self.make_loader = [], [], make_loader
            vars(self).update(dict.fromkeys(MODEL_OPTIONS) | behaviour)

        def train_dataloader(self):
            return self.make_loader()

        def training_step(self, batch):
            if self.global_step + 1 == self.fails_at:
                raise ZeroDivisionError
            if self.global_step + 1 == self.stops_at:
                self.trainer.should_stop = True
            if self.is_out_of_time:
                timer = next(each for each in self.trainer.callbacks if hasattr(each, "end_time"))
                timer.load_state_dict({"time_elapsed": {"train": 1e6}})
            self.seen += batch.tolist()
            return self.weight.sum()

        def validation_step(self, batch):
            self.validated += batch.tolist()

        def configure_optimizers(self):
            assert not self.asks_for_steps or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters())

    class Save(lightning.pytorch.callbacks.Checkpoint):
        def __init__(self, name):
            self.name = name

        def save(self, hook, trainer, *_):
            trainer.save_checkpoint(folder / f"{self.name} {hook} {trainer.global_step}")

        on_train_epoch_start = partialmethod(save, "start")
        on_train_batch_end = partialmethod(save, "step")
        on_validation_end = partialmethod(save, "validation")
        on_train_epoch_end = partialmethod(save, "end")
        on_train_end = partialmethod(save, "last")
        on_exception = partialmethod(save, "exception")

    def make_loader(kind, sizes, rank, place, reused, workers):
        sampler = reused or windows.epoch(rank=rank, world_size=sizes[1])
        if place:
            sampler.set_epoch(*place)
        processes = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
        return loaders[kind](range(32), sizes[0], sampler=sampler, **processes)

    def run(kind, sizes, checkpoint, *, place=None, reused=None, workers=0, save=None, **options):
        behaviour = {name: options.pop(name) for name in MODEL_OPTIONS if name in options}
        validation, by_rank = None, []
        if "val_check_interval" in options:
            validation = loaders[kind](range(32), 16, sampler=windows.epoch(shuffle=False))
        for rank in range(sizes[1]):
            making = partial(make_loader, kind, sizes, rank, place, reused, workers)
            model = Model(making, **behaviour)
            lightning.Trainer(
                accelerator="cpu",
                callbacks=[Save(save)] if save else [],
                enable_checkpointing=bool(save),
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                **options,
            ).fit(model, val_dataloaders=validation, ckpt_path=checkpoint and folder / checkpoint)
            assert model.validated == list(range(32)) * (len(model.validated) // 32)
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
    for limit in limits(4, sizes):
        assert fit("plain", sizes, "plain end 4", **limit) == unbroken[32:]
        assert fit("stateful", sizes, "stateful end 4", **limit) == unbroken[32:]
        assert fit("plain", sizes, "plain end 4", place=(1, 0), **limit) == unbroken[32:]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_plain_loader_does_not_guess_its_place(fit, workers):
    for checkpoint, limit in [
        ("plain step 6", {"max_epochs": 3}),
        ("plain step 6", {"max_epochs": 3, "asks_for_steps": True}),
        ("plain step 6", {"max_steps": 12}),
    ]:
        with pytest.raises(UsageError, match=r"StatefulDataLoader.*set_epoch\(epoch, position\)"):
            fit("plain", FEWER_RANKS, checkpoint, workers=workers, **limit)


def test_an_epoch_that_lightning_would_cut_short_is_an_error(fit):
    for kind, sizes, checkpoint, place in [
        ("stateful", LARGER, "stateful step 5", None),
        ("plain", LARGER, "plain step 5", (1, 8)),
        ("plain", SAME, "plain step 5", (1, 0)),
        ("stateful", FEWER_RANKS, "stateful step 4", None),
        ("plain", FEWER_RANKS, "plain step 4", None),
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


@pytest.mark.parametrize(
    ("step", "stop"),
    [
        (1, {"max_epochs": 3, "max_time": timedelta(minutes=10), "is_out_of_time": True}),
        (6, {"max_epochs": 3, "stops_at": 6, "val_check_interval": 3}),
        (6, {"max_epochs": 3, "stops_at": 6, "workers": 1}),
        (10, {"max_steps": 10}),
    ],
)
def test_an_epoch_that_a_stop_has_closed_is_finished(fit, unbroken, step, stop):
    same = {name: stop[name] for name in ("val_check_interval", "workers") if name in stop}
    assert fit("stateful", RESHAPED, None, save="cut", **stop) == unbroken[: 8 * step]
    epoch, position = divmod(8 * step, 32)
    for hook, limit in product(["end", "last"], limits(step, RESHAPED)):
        checkpoint, options = f"cut {hook} {step}", same | limit
        assert fit("stateful", RESHAPED, checkpoint, **options) == unbroken[8 * step :]
    fit("plain", RESHAPED, None, save="cut", **stop)
    with pytest.raises(UsageError, match="StatefulDataLoader"):
        fit("plain", RESHAPED, checkpoint, max_epochs=3, **same)
    options = same | {"max_epochs": 3, "asks_for_steps": True}
    rest = fit("plain", RESHAPED, checkpoint, place=(epoch, position), **options)
    assert rest == unbroken[8 * step :]
    later = fit("plain", RESHAPED, checkpoint, place=(epoch + 1, 0), **options)
    assert later == unbroken[32 * (epoch + 1) :]


@pytest.mark.parametrize("kind", ["plain", "stateful"])
@pytest.mark.parametrize("reloads", [0, 1])
def test_every_hook_between_epochs_resumes_again_and_again(fit, unbroken, kind, reloads):
    same = {"val_check_interval": 2, "reload_dataloaders_every_n_epochs": reloads}
    fit(kind, RESHAPED, None, save="first", max_epochs=2, **same)
    hooks = ["step", "validation", "end", "start"]
    for (number, hook), limit in product(enumerate(hooks), limits(4, RESHAPED)):
        options = same | limit
        rest = fit(kind, RESHAPED, f"first {hook} 4", save="second", stops_at=9, **options)
        assert rest == unbroken[32:72]
        assert fit(kind, RESHAPED, f"second {hooks[number - 3]} 8", **options) == unbroken[64:]


def test_limited_epochs_resume_as_they_would_have_gone_on(fit, unbroken):
    options = {"limit_train_batches": 3, "max_epochs": 3}
    limited = [*unbroken[:24], *unbroken[32:56], *unbroken[64:88]]
    assert fit("stateful", RESHAPED, None, save="few", stops_at=4, **options) == limited[:32]
    for checkpoint, used in [("few step 3", 24), ("few end 3", 24), ("few last 4", 32)]:
        assert fit("stateful", RESHAPED, checkpoint, **options) == limited[used:]


@pytest.mark.parametrize("done", [4, 6, 7])
def test_a_batch_that_failed_is_not_skipped(fit, unbroken, done):
    with pytest.raises(ZeroDivisionError):
        fit("stateful", RESHAPED, None, save="failed", fails_at=done + 1, max_epochs=3)
    resume = partial(fit, "stateful", RESHAPED, f"failed exception {done}", max_epochs=3)
    with pytest.raises(UsageError, match=r"inside a batch.*set_epoch\(1, position"):
        resume()
    assert resume(place=divmod(8 * done, 32)) == unbroken[8 * done :]
