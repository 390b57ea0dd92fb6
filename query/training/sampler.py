"""One rank's share of an epoch's draws, and the place to resume from. It needs no torch."""

import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from operator import length_hint
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import UsageError
from cliplake.query.arguments import whole_number
from cliplake.query.memory import require_memory
from cliplake.query.training.identity import MarkedIndex
from cliplake.query.training.lightning_fit import Fit
from cliplake.query.training.orders import Chances, EachOnce, Order
from cliplake.query.training.trainers import Callers, Place, process_group, process_rank

_DRAWS_AT_ONCE = 1 << 14


class Sampler:
    """The indices of a dataset, in the order to use them.

    It comes from `Selection.sampler`, `Selection.epoch` or a `Mixture`, and is passed to
    `Dataset.batches` or to a DataLoader. Draw k depends on the seed, the epoch and k alone, and
    ranks take the draws in turn.

    Attributes
    ----------
    draws : int
        The draws of one epoch, over all ranks.
    seed : int

    Examples
    --------
    >>> sampler = sel.sampler(10, rank=1, world_size=2)
    >>> list(sampler) == list(sel.sampler(10))[1::2]
    True
    """

    def __init__(
        self,
        order: Order,
        fingerprint: str,
        *,
        draws: int,
        seed: int,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self.draws, self.seed = whole_number("draws", draws, 1), whole_number("seed", seed)
        self.fingerprint, self._order = fingerprint, order
        self._rank = None if rank is None else whole_number("rank", rank)
        self._world_size = None if world_size is None else whole_number("world_size", world_size, 1)
        self._share()
        self._next = Place(0, 0)  # where the next pass starts
        self._pass: _Pass | None = None  # the one that began last
        # Where `_next` came from, until a pass has begun there: from the user, from a state, or
        # from the counts of a trainer, which may leave it unknown.
        self._given: Literal["set", "loaded", "counted", "unknown"] | None = None
        self._knows_epoch = False
        self._trainer_progress: int | None = None

    @property
    def epoch(self) -> int:
        """The epoch that is being drawn."""
        return self._next.epoch

    @property
    def rank(self) -> int:
        """The rank that was passed, or else this process's."""
        return self._share()[0]

    @property
    def world_size(self) -> int:
        """The world size that was passed, or else this run's."""
        return self._share()[1]

    @property
    def never_drawn(self) -> int:
        """How many items have no chance of being drawn."""
        if isinstance(self._order, EachOnce):
            return 0
        return int(self._order.block_sizes[self._order.by_block == 0].sum())

    def probabilities(self) -> NDArray[np.float64]:
        """Give the exact chance that one draw is each item.

        Returns
        -------
        numpy.ndarray
            A float64 an item, in the selection's order.

        Examples
        --------
        >>> sel[:4].sampler(100, weights=[1, 1, 2, 0]).probabilities().tolist()
        [0.25, 0.25, 0.5, 0.0]
        """
        order, remedy = self._order, "take those of a smaller selection"
        require_memory(8 * len(order), "an array of probabilities", remedy)
        if isinstance(order, EachOnce):
            return np.full(len(order), 1 / len(order))
        return np.repeat(order.by_block / order.block_sizes, order.block_sizes)

    def set_epoch(self, epoch: int, position: int | None = None) -> None:
        """Choose the epoch, whose draws differ from every other's.

        Lightning and accelerate move on to the next epoch by themselves.

        Parameters
        ----------
        epoch : int
        position : int, optional
            How many of the epoch's draws all ranks together have used. They are skipped, until
            that pass ends or the epoch changes.

        Examples
        --------
        >>> sampler = sel.sampler(10)
        >>> sampler.set_epoch(3, position=6)
        >>> len(list(sampler))
        4
        """
        if (callers := Callers()).set_own_epoch:
            if callers.fit:
                callers.fit.count_started_epoch()
            if not self._knows_epoch:
                callers.require_known_epoch()
            return
        if whole_number("epoch", epoch) != self.epoch or position is not None:
            self._move_to(epoch, position or 0)
        self._given, self._knows_epoch = "set", True

    def state_dict(self) -> dict[str, Any]:
        """Give the place that training has reached, for a checkpoint.

        It counts the batches that the loop has been given, not those that a loader has read
        ahead. It is the same on every rank.

        Returns
        -------
        dict
            The `epoch` and `position`, and what identifies the sampler, as plain values.

        Examples
        --------
        >>> sampler = sel.epoch()
        >>> batch = next(sel.dataset().batches(4, sampler))
        >>> sampler.state_dict()["position"]
        4
        """
        if self._pass is None or Callers().have_torchdata:  # it takes the place from `Indices`
            return self._next._asdict() | self._identity()
        return self._pass.trained_to()._asdict() | self._identity()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a checkpoint, with any world size, batch size or number of workers.

        Parameters
        ----------
        state : dict
            The `state_dict()` of a sampler of the same items and seed.

        Examples
        --------
        >>> sampler, resumed = sel.epoch(), sel.epoch()
        >>> batch = next(sel.dataset().batches(4, sampler))
        >>> resumed.load_state_dict(sampler.state_dict())
        >>> list(resumed) == list(sel.epoch())[4:]
        True
        """
        identity = self._identity()
        if not (isinstance(state, Mapping) and state.keys() >= {*Place._fields, *identity}):
            raise UsageError(f"expected the state_dict() of a sampler, not {state!r:.80}")
        if differing := [name for name, value in identity.items() if state[name] != value]:
            raise UsageError(
                f"the state is of a sampler with another {differing[0]}, so its draws cannot be "
                f"continued; make the sampler as before, or call set_epoch({state['epoch']})"
            )
        if not Callers().have_torchdata:  # it restores the place through `Indices`
            self._restore(state["epoch"], state["position"])

    def __len__(self) -> int:
        callers = Callers()
        if callers.fit and callers.prepare_fit:
            self._join(callers.fit)
        # Lightning keeps the first length that it is told for every later epoch.
        return self._count(0 if callers.fit else self._next.position, *self._share(callers))

    def __iter__(self) -> Iterator[int]:
        own_pass, callers = _Pass(self), Callers()
        # A loader makes iterators that it never uses, so there a pass begins at its first draw.
        if not callers.have_loader:
            own_pass.begin(callers)
        indices = cast(Indices, Indices.from_iterable(own_pass.runs()))
        indices.own_pass = own_pass
        return indices

    def __repr__(self) -> str:
        what = "draws" if isinstance(self._order, Chances) else "items, each once"
        words = [f"{self.draws:,} {what}", f"seed {self.seed}", f"epoch {self.epoch}"]
        if self.world_size > 1:
            words.append(f"rank {self.rank} of {self.world_size}")
        if self.never_drawn:
            words.append(f"{self.never_drawn:,} of {len(self._order):,} items are never drawn")
        return f"<Sampler: {', '.join(words)}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Lightning shuffles and deals out again every sampler that is not of torch's class."""
        if process_group():
            return cast(type, sys.modules["torch.utils.data"].DistributedSampler)
        return type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pass belongs to its loader, and does not travel."""
        return object.__new__, (type(self),), vars(self) | {"_pass": None}

    @property
    def _is_for_training(self) -> bool:
        return not isinstance(self._order, EachOnce) or self._order.shuffle

    def _identity(self) -> dict[str, Any]:
        kind = "with replacement"
        if isinstance(self._order, EachOnce):
            kind = "shuffled" if self._order.shuffle else "unshuffled"
        return {"seed": self.seed, "selection": self.fingerprint, "order": kind}

    def _share(self, callers: Callers | None = None) -> tuple[int, int]:
        """The rank and the world size. Lightning starts its processes after the sampler is made."""
        if callers and callers.deal_to_ranks:
            return 0, 1
        rank, world_size = process_rank()
        world_size = self._world_size or world_size
        if self._rank is not None or world_size == 1:
            rank = self._rank or 0
        if rank >= world_size:
            raise UsageError(
                f"rank {rank} is outside a world of {world_size}; pass rank=, counted from 0, "
                "and world_size="
            )
        if self.draws < world_size and self._is_for_training:
            raise UsageError(f"{self.draws} draws leave some of {world_size} ranks none; draw more")
        return rank, world_size

    def _count(self, position: int, rank: int, world_size: int) -> int:
        """Training needs equal counts on all ranks, and evaluation needs every item."""
        if self._is_for_training:
            return (self.draws - position) // world_size
        return len(range(position + rank, self.draws, world_size))

    def _move_to(self, epoch: int, position: int) -> None:
        if whole_number("position", position) > self.draws:
            raise UsageError(
                f"position {position:,} is past the {self.draws:,} draws of an epoch; "
                "count it from the start of the epoch"
            )
        self._next, self._pass = Place(whole_number("epoch", epoch), int(position)), None

    def _restore(self, epoch: int, position: int) -> None:
        self._move_to(epoch, position)
        self._given, self._knows_epoch, self._trainer_progress = "loaded", True, None

    def _join(self, fit: Fit) -> None:
        """Only now are Lightning's counts still those of its checkpoint."""
        is_told = self._given in ("set", "loaded")
        if fit.is_starting:
            fit.mend_counts(may_reopen=self._next.position > 0 or not is_told)
        if not is_told and (fit.is_starting or self._trainer_progress is None):
            self._restore(fit.epoch, 0)
            self._given = "counted" if fit.is_between_epochs else "unknown"

    def _start_of_pass(self, callers: Callers) -> Place:
        """Under a trainer, which never calls `set_epoch` to any effect, this moves on."""
        progress, before = callers.progress, self._trainer_progress
        given, self._given, self._trainer_progress = self._given, None, progress
        if progress is None:
            return self._next
        if given == "unknown":
            callers.refuse_unknown_place()
        if given is None and before is None:
            self._move_to(callers.passes_made or 0, 0)
        elif given != "set" and (before not in (None, progress) or self._is_used_up()):
            self._move_to(self.epoch + 1, 0)
        return self._next

    def _is_used_up(self) -> bool:
        if self._pass is None:
            return self._next.position == self.draws
        try:
            return self._pass.trained_to().position == self.draws
        except UsageError:  # its loader cannot tell, so the trainer's word has to do
            return False


class _Pass:
    """One pass of a sampler, and how far it has come."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._start: Place | None = None
        self._restored: Place | None = None
        self._run: Iterator[int] = iter(())
        self._made = 0
        # Where a loader reads ahead: counts the draws that it has given to the user's loop.
        self.count_used: Callable[[], float] | None = None

    def begin(self, callers: Callers) -> Place:
        sampler = self._sampler
        self._rank, self._world_size = sampler._share(callers)
        if self._restored:
            sampler._move_to(*self._restored)
        was_told = sampler._given is not None
        self._start = start = sampler._start_of_pass(callers)
        if was_told:
            callers.require_whole_epoch(start.position, self._world_size)
        self._count = sampler._count(start.position, self._rank, self._world_size)
        callers.require_exact_dealing(self._count, start.position, sampler._is_for_training)
        self.count_used, sampler._pass = callers.counter(), self
        self._is_dropped = callers.drop_this_pass
        return start

    def runs(self) -> Iterator[Iterator[int]]:
        sampler, start = self._sampler, self._start or self.begin(Callers())
        if self._is_dropped:
            return
        while self._made < self._count:
            turns = np.arange(self._made, min(self._made + _DRAWS_AT_ONCE, self._count))
            draws = (start.position + self._rank + turns * self._world_size).astype(np.uint64)
            indices = sampler._order.items_at(draws, sampler.seed, start.epoch).tolist()
            # One marked index is enough to stop a pass, and marking all would be slow.
            indices[0] = MarkedIndex(indices[0])
            indices[0].fingerprint = sampler.fingerprint
            self._run, self._made = iter(indices), self._made + len(indices)
            yield self._run
        if sampler._next == start:
            sampler._next = Place(start.epoch, 0)

    def drawn_to(self) -> Place:
        return self._place_after(self._made - length_hint(self._run))

    def trained_to(self) -> Place:
        return self._place_after(self.count_used()) if self.count_used else self.drawn_to()

    def restore(self, place: Place) -> None:
        """torchdata restores as the loop begins, and so after the user's `set_epoch`."""
        sampler, callers = self._sampler, Callers()
        if callers.fit and callers.fit.is_inside_batch:
            if sampler._given != "set":
                callers.refuse_skipped_batch(place.epoch)
            return
        if place.position and callers.are_between_epochs:
            place = Place(place.epoch + 1, 0)
        if sampler._given == "set" and sampler.epoch < place.epoch:
            raise UsageError(
                f"the loader was saved in epoch {place.epoch}, but set_epoch({sampler.epoch}) "
                f"would repeat earlier ones; start the loop at epoch {place.epoch}"
            )
        if callers.fit and place.position == sampler.draws:
            # Smaller batches used the epoch up before Lightning's count. An empty pass ends it.
            sampler.set_epoch(*place)
        elif sampler._given != "set" or sampler.epoch == place.epoch:
            # The position is this pass's alone: torchdata drops a pass that it knows had ended.
            sampler._restore(place.epoch, 0)
            self._restored = place

    def _place_after(self, used: float) -> Place:
        if self._start is None:
            return self._restored or self._sampler._next
        if used >= self._count:
            return Place(self._start.epoch, self._sampler.draws)
        return Place(self._start.epoch, self._start.position + int(used) * self._world_size)


class Indices(chain[int]):
    """The iterator of a sampler. As a `chain`, it runs no Python code for most draws."""

    own_pass: _Pass

    def state_dict(self) -> dict[str, int]:
        """For torchdata, which asks as it takes each batch, and keeps the answer with the batch."""
        return self.own_pass.drawn_to()._asdict()

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.own_pass.restore(Place(**state))

    def report_used(self, draws: int) -> None:
        """For `Dataset.batches`, which reads ahead of the loop."""
        self.own_pass.count_used = lambda: draws
