"""Several datasets as one, with batches of one shape."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_index import widened
from cliplake.errors import ShapeError, UsageError
from cliplake.query.arguments import normalised
from cliplake.query.arrays.item_rows import IS_PAD
from cliplake.query.select.items import Integers, offsets_of
from cliplake.query.training.dataset import Dataset
from cliplake.query.training.identity import require_same_selection
from cliplake.query.training.orders import Chances, EachOnce
from cliplake.query.training.parts import MASK_SUFFIX, Allocator, Batch, Field, trailing
from cliplake.query.training.sampler import Sampler
from cliplake.storage import buffers

DATASET_INDEX = "dataset_index"


@dataclass(frozen=True)
class _Key:
    """One key of the mixed examples."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    shapes: dict[int, tuple[int, ...]]  # in each dataset that has it
    masked: set[int]  # the datasets that give it a mask of their own
    mask_axes: int | None  # how many of its leading axes the mask covers, if it needs one


class Mixture(Dataset):
    """One dataset over several, from `cliplake.mix`. Its indices run through them in turn.

    Examples
    --------
    >>> mixture = cliplake.mix([sel[:2].dataset(), sel[2:5].dataset()])
    >>> mixture.read([0, 4])["dataset_index"].tolist()
    [0, 1]
    """

    def __init__(self, datasets: Sequence[Dataset], weights: Sequence[float] | None) -> None:
        is_list = isinstance(datasets, Sequence) and len(datasets) > 0
        if not (is_list and all(type(dataset) is Dataset for dataset in datasets)):
            raise UsageError(
                f"mix takes a list of datasets, each from sel.dataset(), not {datasets!r:.80}"
            )
        lengths = np.array([len(dataset) for dataset in datasets])
        given: Any = lengths if weights is None else weights
        if np.shape(given) != lengths.shape:
            raise UsageError(f"weights must be a list of {len(lengths)} numbers, not {weights!r}")
        shares = normalised("weights", {f"dataset {n}": weight for n, weight in enumerate(given)})
        self._shares = [shares.get(f"dataset {n}", 0.0) for n in range(len(lengths))]
        self._datasets, self._offsets = list(datasets), offsets_of(lengths)
        self._mixed = _mixed_keys(self._datasets)
        self._in_place = [self._fields_in_place(number) for number in range(len(datasets))]
        identity = xxhash.xxh3_128_hexdigest(" ".join(d._fingerprint for d in datasets).encode())
        is_remote = any(dataset._is_remote for dataset in datasets)
        super().__init__({}, None, int(lengths.sum()), identity, is_remote=is_remote)

    def sampler(
        self,
        draws: int,
        seed: int = 0,
        levels: Sequence[str] | None = None,
        *,
        within: Sequence[Sampler | None] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Sampler:
        """Draw a dataset by its weight, and then an example as its selection's sampler would.

        Parameters
        ----------
        draws, seed, levels, rank, world_size
            As for `Selection.sampler`. `levels=[]` is uniform within each dataset.
        within : list of Sampler or None, optional
            For each dataset, a sampler of its selection whose probabilities to use instead.

        Returns
        -------
        Sampler

        Examples
        --------
        >>> mixture = cliplake.mix([sel[:1].dataset(), sel[1:3].dataset()], weights=[3, 1])
        >>> mixture.sampler(100, levels=[]).probabilities().tolist()
        [0.75, 0.125, 0.125]
        """
        within = [None] * len(self._datasets) if within is None else within
        if not isinstance(within, Sequence) or len(within) != len(self._datasets):
            raise UsageError(f"within must list a sampler, or None, for each of {self!r:.80}")
        parts = [self._chances(number, levels, own) for number, own in enumerate(within)]
        by_block = [share * part.by_block for share, part in zip(self._shares, parts, strict=True)]
        offsets = offsets_of(np.concatenate([part.block_sizes for part in parts]))
        order = Chances(np.concatenate(by_block), offsets)
        ranks = {"rank": rank, "world_size": world_size}
        return Sampler(order, self._fingerprint, draws=draws, seed=seed, **ranks)

    def epoch(
        self,
        seed: int = 0,
        shuffle: bool = True,
        *,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Sampler:
        """Give every example of every dataset once, whatever the weights.

        Parameters
        ----------
        seed, shuffle, rank, world_size
            As for `Selection.epoch`.

        Returns
        -------
        Sampler

        Examples
        --------
        >>> sorted(cliplake.mix([sel[:1].dataset(), sel[1:3].dataset()]).epoch())
        [0, 1, 2]
        """
        order, ranks = EachOnce(len(self), bool(shuffle)), {"rank": rank, "world_size": world_size}
        return Sampler(order, self._fingerprint, draws=len(self), seed=seed, **ranks)

    def _chances(self, number: int, levels: Sequence[str] | None, own: Sampler | None) -> Chances:
        from cliplake.query.training.chances import chances_of  # workers need not import Polars

        dataset = self._datasets[number]
        if own is None:
            assert dataset._origin is not None
            try:
                return chances_of(dataset._origin.selection, levels)
            except UsageError as error:
                hint = "give its own sampler in within=, or pass levels=[]"
                raise UsageError(f"for dataset {number}, {hint}: {error}") from error
        if not (isinstance(own, Sampler) and isinstance(own._order, Chances)):
            raise UsageError(f"within takes samplers from sel.sampler(), not {own!r:.80}")
        require_same_selection(own, dataset._fingerprint)
        return own._order

    def _keys(self) -> list[str]:
        masks = [name + MASK_SUFFIX for name, k in self._mixed.items() if k.mask_axes is not None]
        return [*self._mixed, *masks, DATASET_INDEX]

    def _example_bytes(self) -> int:
        return max(dataset._example_bytes() for dataset in self._datasets)

    def _fields_in_place(self, number: int) -> dict[str, Field]:
        """Those that are read straight into their rows of the batch, which saves a copy."""
        dataset, fields = self._datasets[number], {}
        if dataset._transform:
            return {}
        for name, part in dataset._parts.items():
            if isinstance(part, Field) and not part.has_mask and part.stack == 1:
                key = self._mixed[name]
                if (key.shapes[number], part.array.dtype) == (key.shape, key.dtype):
                    fields[name] = part
        return fields

    def _read(self, positions: Integers, empty: Allocator, but: Container[str] = ()) -> Batch:
        numbers = self._offsets.searchsorted(positions, "right") - 1
        batch: Batch = {}
        for name, key in self._mixed.items():
            batch[name] = empty((len(positions), *key.shape), key.dtype)
            if key.mask_axes is not None:
                mask_shape = (len(positions), *key.shape[: key.mask_axes])
                batch[name + MASK_SUFFIX] = np.zeros(mask_shape, bool)
        for number, dataset in enumerate(self._datasets):
            if not len(rows := np.flatnonzero(numbers == number)):
                continue
            own, in_place = positions[rows] - self._offsets[number], self._in_place[number]
            for name, field in in_place.items():
                field.read_to_places(own, batch[name], rows)
            self._place(batch, rows, number, dataset._read(own, buffers.empty, in_place))
        return batch | {DATASET_INDEX: numbers}

    def _place(self, batch: Batch, rows: Integers, number: int, own: Batch) -> None:
        """Put one dataset's examples, and their masks, in their rows."""
        for name, key in self._mixed.items():
            shape = key.shapes.get(number)
            if shape != key.shape:
                batch[name][rows] = "" if key.dtype.kind in "OU" else 0
            if shape is None:
                continue
            at: Any = (rows, *map(slice, shape))
            if name not in self._in_place[number]:
                values = np.asarray(own.get(name))
                if values.shape != (len(rows), *shape):
                    raise ShapeError(
                        f"the transform of dataset {number} gave {name!r} as {values.shape}, not "
                        f"{(len(rows), *shape)}; in a mixture, its shapes must not vary"
                    )
                is_alike = values.dtype == key.dtype or values.dtype.kind not in "iu"
                batch[name][at] = values if is_alike else widened(values, key.dtype, name)
            if key.mask_axes is not None:
                mask: Any = True
                if number in key.masked:
                    mask = trailing(np.asarray(own[name + MASK_SUFFIX]), 1 + key.mask_axes)
                batch[name + MASK_SUFFIX][at[: 1 + key.mask_axes]] = mask


def _mixed_keys(datasets: list[Dataset]) -> dict[str, _Key]:
    """Worked out from an example of each, since a transform may change anything."""
    values: dict[str, dict[int, NDArray[Any]]] = {}
    masks: dict[str, dict[int, int]] = {}
    for number, dataset in enumerate(datasets):
        example = {key: np.asarray(rows)[0, ...] for key, rows in dataset.read([0]).items()}
        for key, value in example.items():
            name = key.removesuffix(MASK_SUFFIX)
            if name != key and name in example and key not in dataset._parts:
                masks.setdefault(name, {})[number] = value.ndim
            else:
                values.setdefault(key, {})[number] = value
    keys = {n: _mixed_key(n, values[n], masks.get(n, {}), len(datasets)) for n in values}
    _require_one_order_of_axes(datasets, keys)
    added = {name + MASK_SUFFIX for name, key in keys.items() if key.mask_axes is not None}
    if taken := {DATASET_INDEX, *added} & keys.keys():
        raise UsageError(f"a mixture needs the key {min(taken)!r}; rename it in a transform")
    return keys


def _mixed_key(
    name: str, values: dict[int, NDArray[Any]], mask_axes: dict[int, int], datasets: int
) -> _Key:
    shapes = {number: value.shape for number, value in values.items()}
    dtypes = [np.dtype(object) if v.dtype.kind in "OUT" else v.dtype for v in values.values()]
    is_numeric = {dtype.kind in "biufc" for dtype in dtypes}
    if len({len(shape) for shape in shapes.values()}) > 1 or len(is_numeric) > 1:
        found = ", ".join(f"{v.dtype} {v.shape} in dataset {n}" for n, v in values.items())
        raise ShapeError(f"{name!r} is {found}; bring them to one form with transform=")
    sizes = list(zip(*shapes.values(), strict=True))
    covered = [axis + 1 for axis, size in enumerate(sizes) if len(set(size)) > 1]
    covered += mask_axes.values()
    # Where padding is not marked there is none, so False is a real value.
    if len(values) < datasets and name not in (IS_PAD, f"target_{IS_PAD}"):
        covered.append(0)
    shape, dtype = tuple(map(max, sizes)), np.result_type(*dtypes)
    return _Key(shape, dtype, shapes, set(mask_axes), max(covered, default=None))


def _require_one_order_of_axes(datasets: list[Dataset], keys: dict[str, _Key]) -> None:
    """Padding would make pictures with their channels first and last fit, as nonsense."""
    channels: dict[str, set[int]] = {}
    for name, key in keys.items():
        for number, shape in key.shapes.items():
            part = datasets[number]._parts.get(name)
            if isinstance(part, Field) and (axis := part.channel_axis):
                count = part.array.shape[part.array.axes.index("channel")]
                if shape[axis - 1 : axis] == (count,):  # otherwise a transform has moved them
                    channels.setdefault(name, set()).add(axis)
    if differing := [name for name, axes in channels.items() if len(axes) > 1]:
        raise ShapeError(
            f"{differing[0]!r} has its channels first in one dataset and last in another; pass "
            'channels="first" or "last" to each dataset(), and size= if the sizes differ'
        )
