"""What torch, Lightning and accelerate do to a sampler, and what it must know of them.

They deal its draws to ranks a second time, read ahead of the training step, and number epochs
from 0 after a resume, and they tell the sampler none of this. So it looks at which of their
classes are calling it. Every name that this relies on is in this module, and is tested against
the real libraries. None of them is imported.
"""

import inspect
import math
import os
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from cliplake.errors import UsageError

_TORCHDATA = "torchdata.stateful_dataloader"
_TORCH = "_BaseDataLoaderIter"
_ACCELERATE = "DataLoaderShard"
_ACCELERATE_DEALER = "BatchSamplerShard"
_ACCELERATE_DISPATCHER = "DataLoaderDispatcher"
_FABRIC = "_FabricDataLoader"
_LIGHTNING_FIT = "_FitLoop"
_LIGHTNING_EVALUATION = "_EvaluationLoop"
_LIGHTNING_FETCHER = "_DataFetcher"
_LIGHTNING_DEALER = "_DatasetSamplerWrapper"
_CLASSES = {
    _TORCH,
    _ACCELERATE,
    _ACCELERATE_DEALER,
    _ACCELERATE_DISPATCHER,
    _FABRIC,
    _LIGHTNING_FIT,
    _LIGHTNING_EVALUATION,
    _LIGHTNING_FETCHER,
    _LIGHTNING_DEALER,
}


class Place(NamedTuple):
    """An epoch, and how many of its draws all ranks together have used."""

    epoch: int
    position: int


def process_group() -> Any:
    """`torch.distributed`, once it has been started."""
    distributed = sys.modules.get("torch.distributed")
    is_started = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_started else None


def process_rank() -> tuple[int, int]:
    """This process's rank and the world size, from torch or else from torchrun's variables."""
    if group := process_group():
        return group.get_rank(), group.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


class Callers:
    """The loaders and trainers whose methods are on the call stack."""

    def __init__(self) -> None:
        self._found: dict[str, Any] = {}
        self._functions: set[str] = set()
        self.have_torchdata = False
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            function = frame.f_code.co_qualname
            self._functions.add(function)
            self.have_torchdata |= frame.f_globals.get("__package__") == _TORCHDATA
            if (owner := function.partition(".")[0]) in _CLASSES:
                self._found.setdefault(owner, frame.f_locals.get("self"))
        if _LIGHTNING_EVALUATION in self._found:
            self._found.pop(_LIGHTNING_FIT, None)

    @property
    def have_loader(self) -> bool:
        return self.have_torchdata or _TORCH in self._found

    @property
    def deal_to_ranks(self) -> bool:
        """Whether they share out the draws themselves, and so need all of them."""
        dealers = (_ACCELERATE_DEALER, _ACCELERATE_DISPATCHER, _LIGHTNING_DEALER)
        return any(dealer in self._found for dealer in dealers)

    @property
    def keep_length(self) -> bool:
        """Whether the length that they are told now stands for every later epoch too."""
        return _LIGHTNING_FIT in self._found

    @property
    def set_own_epoch(self) -> bool:
        """Whether a call of `set_epoch` is theirs, with a number that a resume has upset."""
        loaders = {f"{name}.__iter__" for name in (_ACCELERATE, _ACCELERATE_DISPATCHER, _FABRIC)}
        by_lightning = _LIGHTNING_FIT in self._found and "_set_sampler_epoch" in self._functions
        return by_lightning or bool(loaders & self._functions)

    @property
    def progress(self) -> int | None:
        """A number that changes when they move on to the next epoch; None if they do not."""
        if _TORCH in self._found and (batches := self._lightning_batches()):
            return int(batches["total"]["processed"])
        return self._passes_made()

    def place(self, world_size: int) -> Place:
        """Where they say that the run stands, for a sampler that has not been told."""
        batches = self._lightning_batches()
        if not batches:
            return Place(self._passes_made() or 0, 0)
        loop, is_last = self._found[_LIGHTNING_FIT], batches["is_last_batch"]
        in_epoch = 0 if is_last else batches["current"]["processed"]
        if loop.trainer.max_steps == -1:
            epochs = _fit_progress(loop, "epoch_progress")["current"]
            epoch = max(epochs["started"], epochs["processed"]) if is_last else epochs["processed"]
            if epochs["started"] == epochs["processed"]:  # it has closed that epoch early
                in_epoch = 0
        else:
            # Under `max_steps`, its count of epochs gains one at some resumes, so count batches.
            per_epoch = len(self._found[_TORCH]._index_sampler)
            limit = loop.trainer.limit_train_batches
            per_epoch = min(per_epoch, limit) if isinstance(limit, int) else int(per_epoch * limit)
            epoch = math.ceil((batches["total"]["processed"] - in_epoch) / max(per_epoch, 1))
        return Place(epoch, in_epoch * self._batch_size() * world_size)

    @property
    def are_starting(self) -> bool:
        """Whether a fit is just beginning, afresh or from a checkpoint."""
        loop = self._found.get(_LIGHTNING_FIT)
        if loop is None:
            return False
        return bool(loop.restarting or _checkpoint_being_loaded(loop) or self.progress == 0)

    @property
    def are_between_epochs(self) -> bool:
        batches = self._lightning_batches()
        return bool(batches and batches["is_last_batch"])

    @property
    def drop_this_pass(self) -> bool:
        """Under `max_steps`, Lightning resumes a finished epoch for one batch, and starts anew."""
        if not (self.are_between_epochs and self.are_starting):
            return False
        counts = self._lightning_batches()["current"]
        has_max_steps = self._found[_LIGHTNING_FIT].trainer.max_steps != -1
        return bool(has_max_steps and counts["completed"] == counts["processed"])

    def require_known_epoch(self) -> None:
        """For a sampler that was never told its epoch."""
        loader = self._found.get(_ACCELERATE)
        if loader is None or not loader.use_stateful_dataloader:
            return
        if loader.base_dataloader.next_iter_state:
            raise UsageError(
                "accelerate has restored the loader but not the epoch, so epoch 0 would come "
                "again; call accelerator.register_for_checkpointing(sampler) before saving, or "
                "sampler.set_epoch(epoch) now"
            )

    def require_exact_dealing(self, draws: int, position: int, is_for_training: bool) -> None:
        """Refuse what would make accelerate repeat or lose some of the `draws` that are left."""
        loader, dealer = self._found.get(_ACCELERATE), self._found.get(_ACCELERATE_DEALER)
        if position and _skipped_batches(loader):
            raise UsageError(
                f"the sampler resumes at draw {position:,}, so skip_first_batches() would skip "
                "them a second time; leave that call out"
            )
        if dealer is None or dealer.drop_last or not (is_for_training and dealer.even_batches):
            return
        if (step := _step_size(dealer)) and draws % step:
            raise UsageError(
                f"accelerate takes {step} draws a step, and would repeat some to fill the last "
                f"step of these {draws:,}; pass drop_last=True to the DataLoader"
            )

    def counter(self) -> Callable[[], float] | None:
        """Counts the draws that have reached the user's loop, if the loader reads ahead of it.

        The count is infinite once the loop has had the last batch.
        """
        iterator, loader = self._found.get(_TORCH), self._found.get(_ACCELERATE)
        if _ACCELERATE_DISPATCHER in self._found:
            return _cannot_count
        if iterator is None or (loader is None and not iterator._num_workers):
            return None
        dealer = self._found.get(_ACCELERATE_DEALER)
        step = self._batch_size() if dealer is None else _step_size(dealer)
        # Holding the iterator itself would keep its workers running after a `break`.
        attributes, before = vars(iterator), iterator._num_yielded

        def used() -> float:
            if not step:
                return _cannot_count()
            batches = int(attributes["_num_yielded"] - before)
            if loader is None:
                return batches * step
            if loader.end_of_dataloader:
                return float("inf")
            if loader.use_stateful_dataloader:
                return 0  # it skips the used batches itself
            return (_skipped_batches(loader) + max(batches - 1, 0)) * step  # it holds one back

        return used

    def _batch_size(self) -> int:
        """0 for a batch sampler that does not say."""
        source = self._found[_TORCH]._index_sampler
        return int(getattr(source, "batch_size", 1 if hasattr(source, "fingerprint") else 0) or 0)

    def _passes_made(self) -> int | None:
        loader = self._found.get(_ACCELERATE, self._found.get(_ACCELERATE_DISPATCHER))
        if loader is not None:
            return int(getattr(loader, "iteration", 0))  # absent while the loader is being made
        if _FABRIC in self._found:
            return int(self._found[_FABRIC]._num_iter_calls - 1)
        return None

    def _lightning_batches(self) -> Any:
        if not {_LIGHTNING_FIT, _LIGHTNING_FETCHER} <= self._found.keys():
            return None
        return _fit_progress(self._found[_LIGHTNING_FIT], "epoch_loop.batch_progress")


def _fit_progress(loop: Any, name: str) -> Any:
    if checkpoint := _checkpoint_being_loaded(loop):
        return checkpoint["loops"]["fit_loop"][name]
    return attrgetter(name)(loop).state_dict()


def _checkpoint_being_loaded(loop: Any) -> Any:
    """Asking for `estimated_stepping_batches` starts the loader before the loop is restored."""
    return loop.trainer._checkpoint_connector._loaded_checkpoint


def _step_size(dealer: Any) -> int:
    """The draws that accelerate takes for one step of all ranks."""
    return int(dealer.batch_size or 0) * (1 if dealer.split_batches else dealer.num_processes)


def _skipped_batches(loader: Any) -> int:
    return 0 if loader is None else int(getattr(loader.batch_sampler, "skip_batches", 0))


def _cannot_count() -> float:
    raise UsageError(
        "this loader reads ahead, and the sampler cannot tell how far; count the draws in your "
        "loop, and resume with sampler.set_epoch(epoch, position)"
    )
