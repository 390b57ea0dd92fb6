"""What torch, Lightning and accelerate do to a sampler, and what it must know of them.

They deal its draws to ranks a second time, read ahead of the training step, and number epochs
from 0 after a resume, and they tell the sampler none of this. So it looks at which of their
classes are calling it. Every name that this relies on is in this module, and is tested against
the real libraries. None of them is imported.
"""

import inspect
import os
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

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
    def are_fitting(self) -> bool:
        """Whether Lightning is training."""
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

    def epoch(self) -> int:
        """The epoch that they are beginning, for a sampler that has not been told its place."""
        if not self._lightning_batches():
            return self._passes_made() or 0
        if self._reopen_epoch and self.progress:
            self._stop_fit(
                "Lightning resumes here by a count of batches, which does not tell the sampler its "
                "place; train and resume with torchdata's StatefulDataLoader in place of "
                "DataLoader, or call sampler.set_epoch(epoch, position) before fit(); a model "
                "that reads estimated_stepping_batches needs the latter"
            )
        # After a resume, each of the two counts is right under only one kind of limit.
        return int(self._epochs["completed" if self._have_max_steps else "processed"])

    @property
    def are_starting(self) -> bool:
        """Whether a fit is just beginning, afresh or from a checkpoint."""
        loop = self._found.get(_LIGHTNING_FIT)
        if loop is None:
            return False
        return bool(loop.is_resuming or _checkpoint_being_loaded(loop) or self.progress == 0)

    @property
    def are_between_epochs(self) -> bool:
        batches = self._lightning_batches()
        return bool(batches and batches["is_last_batch"])

    @property
    def drop_this_pass(self) -> bool:
        """Lightning may reopen a finished epoch for one batch, and then start anew."""
        if not (self.are_between_epochs and self._reopen_epoch and self._leave_epoch_open):
            return False
        counts = self._lightning_batches()["current"]
        return bool(counts["completed"] == counts["processed"])

    def require_whole_epoch(self, position: int, world_size: int) -> None:
        """Lightning counts on from its checkpoint's batch, whatever a batch now holds."""
        batches = self._lightning_batches()
        if not (batches and self._reopen_epoch) or self.drop_this_pass:
            return
        done = batches["current"]["processed"]
        if self.are_between_epochs:
            limit = self._found[_LIGHTNING_FIT].trainer.limit_train_batches
            length = len(self._found[_TORCH]._index_sampler)
            length = min(length, limit) if isinstance(limit, int) else int(length * limit)
            ends_early = done < length
        else:
            ends_early = done * self._batch_size() * world_size > position
        if ends_early:
            self._stop_fit(
                f"Lightning resumes after batch {done:,} and the sampler at draw {position:,}, so "
                "the epoch would end with draws unused; pass the batch size, world size and "
                "position that the checkpoint had, or a checkpoint from on_train_epoch_end"
            )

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

    def _stop_fit(self, message: str) -> NoReturn:
        # Cleaning up a loader that has not started would hide this error behind Lightning's own.
        self._found[_LIGHTNING_FETCHER].setup(None)
        raise UsageError(message)

    @property
    def _have_max_steps(self) -> bool:
        return bool(self._found[_LIGHTNING_FIT].trainer.max_steps != -1)

    @property
    def _epochs(self) -> Any:
        return _fit_progress(self._found[_LIGHTNING_FIT], "epoch_progress")["current"]

    @property
    def _leave_epoch_open(self) -> bool:
        """Under `max_steps`, Lightning takes no checkpoint's epoch for closed."""
        return self._have_max_steps or bool(self._epochs["started"] != self._epochs["processed"])

    @property
    def _reopen_epoch(self) -> bool:
        """Whether Lightning resumes inside its checkpoint's epoch, and not with the next."""
        loop = self._found[_LIGHTNING_FIT]
        return self._leave_epoch_open if _checkpoint_being_loaded(loop) else bool(loop.restarting)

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
