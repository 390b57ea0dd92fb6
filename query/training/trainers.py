"""What torch, Lightning and accelerate do to a sampler, and what it must know of them.

They deal its draws to ranks a second time, read ahead of the training step, and number epochs
from 0 after a resume, and they tell the sampler none of this. So it looks at which of their
classes are calling it. Every name that this relies on is here or in `lightning_fit`, and is tested
against the real libraries. None of them is imported.
"""

import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from cliplake.errors import UsageError
from cliplake.query.training.lightning_fit import Fit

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
        is_fitting = _LIGHTNING_FIT in self._found and _LIGHTNING_EVALUATION not in self._found
        self.fit = Fit(self._found[_LIGHTNING_FIT]) if is_fitting else None

    @property
    def have_loader(self) -> bool:
        return self.have_torchdata or _TORCH in self._found

    @property
    def deal_to_ranks(self) -> bool:
        """Whether they share out the draws themselves, and so need all of them."""
        dealers = (_ACCELERATE_DEALER, _ACCELERATE_DISPATCHER, _LIGHTNING_DEALER)
        return any(dealer in self._found for dealer in dealers)

    @property
    def prepare_fit(self) -> bool:
        """Whether Lightning is taking its first look at the loader, before it starts it."""
        has_started = "CombinedLoader.__len__" in self._functions or self._fetching_fit is not None
        return "_FitLoop.setup_data" in self._functions and not has_started

    @property
    def set_own_epoch(self) -> bool:
        """Whether a call of `set_epoch` is theirs, with a number that a resume has upset."""
        loaders = {f"{name}.__iter__" for name in (_ACCELERATE, _ACCELERATE_DISPATCHER, _FABRIC)}
        by_lightning = self.fit is not None and "_set_sampler_epoch" in self._functions
        return by_lightning or bool(loaders & self._functions)

    @property
    def progress(self) -> int | None:
        """A number that changes when they move on to the next epoch; None if they do not."""
        if _TORCH in self._found and (fit := self._fetching_fit):
            return fit.batches_in_all
        return self.passes_made

    @property
    def passes_made(self) -> int | None:
        """Over a loader of accelerate or Fabric."""
        loader = self._found.get(_ACCELERATE, self._found.get(_ACCELERATE_DISPATCHER))
        if loader is not None:
            return int(getattr(loader, "iteration", 0))  # absent while the loader is being made
        if _FABRIC in self._found:
            return int(self._found[_FABRIC]._num_iter_calls - 1)
        return None

    @property
    def are_between_epochs(self) -> bool:
        return (fit := self._fetching_fit) is not None and fit.is_between_epochs

    @property
    def drop_this_pass(self) -> bool:
        return (fit := self._fetching_fit) is not None and fit.drops_pass

    def refuse_unknown_place(self) -> NoReturn:
        self._stop_fit(
            "Lightning resumes here by a count of batches, which does not tell the sampler its "
            "place; train and resume with torchdata's StatefulDataLoader in place of DataLoader, "
            "or call sampler.set_epoch(epoch, position) before fit(); a model that reads "
            "estimated_stepping_batches needs the latter"
        )

    def refuse_skipped_batch(self, epoch: int) -> NoReturn:
        self._stop_fit(
            "the checkpoint was saved inside a batch, which the loader would skip; resume from an "
            f"earlier one, or call sampler.set_epoch({epoch}, position) before fit(), with the "
            "draws of that epoch that all ranks have trained on"
        )

    def require_whole_epoch(self, position: int, world_size: int) -> None:
        """Lightning counts on from its checkpoint's batch, whatever a batch now holds."""
        fit = self._fetching_fit
        if fit is None or not fit.is_epoch_open or fit.drops_pass:
            return
        done = fit.batches_in_epoch
        if fit.had_last_batch:
            ends_early = done < fit.epoch_length(len(self._found[_TORCH]._index_sampler))
        else:
            ends_early = done * self._batch_size() * world_size > position
        if ends_early:
            self._stop_fit(
                f"Lightning resumes after batch {done:,} and the sampler at draw {position:,}, so "
                "the epoch would end with draws unused; pass the batch size, world size and "
                "position that the checkpoint had, or a checkpoint from the end of an epoch"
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
        dispatcher, multiple = self._found.get(_ACCELERATE_DISPATCHER), 1
        if dealer is not None and dealer.even_batches and not dealer.drop_last:
            multiple = _step_size(dealer) or 1
        elif dispatcher is not None and not getattr(dispatcher.batch_sampler, "drop_last", False):
            multiple = dispatcher.state.num_processes
        if is_for_training and draws % multiple:
            raise UsageError(
                f"accelerate would repeat some of these {draws:,} draws to reach a multiple of "
                f"{multiple}; pass drop_last=True to the DataLoader"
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

    def _stop_fit(self, message: str) -> NoReturn:
        # Cleaning up a loader that has not started would hide this error behind Lightning's own.
        self._found[_LIGHTNING_FETCHER].setup(None)
        raise UsageError(message)

    @property
    def _fetching_fit(self) -> Fit | None:
        """The fit, if the call comes from its loader and not from one of the user's hooks."""
        return self.fit if _LIGHTNING_FETCHER in self._found else None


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
