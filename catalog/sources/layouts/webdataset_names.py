"""Which members of a WebDataset shard make one sample."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.layouts.names import is_one_clip_a_folder

_FIRST_FRAME = re.compile(r"(.*)\.00+[01]\.(?:png|jpe?g|tiff?)", re.IGNORECASE)

Sample = dict[str, str]  # the member of each field


def group_samples(names: Sequence[str]) -> dict[str, Sample]:
    samples: dict[str, Sample] = defaultdict(dict)
    for key, field, member in _split_names(
        [name for name in names if "." in name.rpartition("/")[2]]
    ):
        samples[key][field] = member
    for sample in samples.values():
        _join_frames(sample)
    return samples


def _split_names(names: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each member's key and field. The usual cut is at the first dot, which breaks `mass_0.85`."""
    if is_one_clip_a_folder([name.rpartition(".")[0] for name in names]):
        for name in names:
            folder, _, field = name.rpartition("/")
            yield folder or "sample", field, name
        return
    cuts = {name: _cuts(name) for name in names}
    uses = Counter(name[cut + 1 :] for name in names for cut in cuts[name])
    plain: dict[str, set[str]] = defaultdict(set)
    for name in names:
        plain[name[: cuts[name][-1]]].add(name[cuts[name][-1] + 1 :])
    padded = {match[1] for name in names if (match := _FIRST_FRAME.fullmatch(name))}
    for name in names:
        suffix = name[cuts[name][-1] + 1 :]
        for cut in cuts[name]:
            key, field = name[:cut], name[cut + 1 :]
            if field[:1].isdigit():
                # `a.json` shows that `a.7.png` is part of `a`, and so does `a.000.png`.
                is_field = (key in plain and suffix not in plain[key]) or (
                    key in padded and plain[name[: cuts[name][-1]]] == {suffix}
                )
            else:
                is_field = key in plain or uses[field] > 1
            if is_field:
                break
        yield key, field, name


def _cuts(name: str) -> list[int]:
    """The dots at which a member's name may be cut."""
    dots = [at for at in range(name.rfind("/") + 1, len(name)) if name[at] == "."]
    return dots[:-1] if name.endswith(".gz") and len(dots) > 1 else dots


def _join_frames(sample: Sample) -> None:
    """Numbered images (`a.000.png`, `a.001.png`) become one field, an image sequence."""
    sequences: dict[tuple[str, str], list[str]] = defaultdict(list)
    for field in sample:
        if kind_of(f".{field}") == "images" and (parts := re.fullmatch(r"(.*?)\d+(\.\w+)", field)):
            sequences[parts[1], parts[2]].append(field)
    for (prefix, suffix), fields in sequences.items():
        matched = [one for one in sample if one.startswith(prefix) and one.endswith(suffix)]
        # `cam0.png` and `cam1.png` are views, so a bare or set-apart number is what marks a frame.
        if (
            matched == fields
            and not prefix[-1:].isalpha()
            and not prefix.startswith(("cam", "view"))
        ):
            stem = sample[fields[0]][: -len(fields[0])]
            for field in fields:
                del sample[field]
            sample[(prefix.rstrip("._-") + suffix).lstrip(".")] = f"{stem}{prefix}*{suffix}"
