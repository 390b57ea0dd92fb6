"""Antialiased resizing, in compiled loops that hold no GIL.

The filter is Pillow's and torch's "bilinear": a triangle that widens as the picture shrinks. Lines
are blended first, as that is the cheap direction, and then the pixels of the fewer lines.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from cliplake.storage.native import compiled, internal

# The fast loop blends this many vectors at once, so that each weight is loaded once for them all.
_VECTORS = 4
_LANES = 16
_BLOCK = _VECTORS * _LANES
# A pixel alone would fill little of a vector, so the values of this many lines alternate in one.
_WOVEN = 4
_ONE = 2**16 - 1
# Each product loses up to 1/256 of a level, so a sum of more than this is not exact enough.
_MOST_FAST_TAPS = 64


class Taps(NamedTuple):
    """Along one axis: for each new position, the first old one that counts, and their weights."""

    first: NDArray[np.int64]
    weights: NDArray[np.float64]
    fixed: NDArray[np.uint16]  # as shares of _ONE


@lru_cache(maxsize=64)
def taps(old: int, new: int) -> Taps:
    reach = max(old / new, 1.0)
    centres = (np.arange(new) + 0.5) * (old / new) - 0.5
    firsts = np.floor(centres - reach).astype(np.int64) + 1
    count = min(int((np.ceil(centres + reach) - firsts).max()), old)
    firsts = firsts.clip(0, old - count)
    distances = np.abs(firsts[:, None] + np.arange(count) - centres[:, None])
    weights = np.maximum(1 - distances / reach, 0)
    weights /= weights.sum(1, keepdims=True)
    fixed = np.diff(np.rint(weights.cumsum(1) * _ONE), prepend=0).astype(np.uint16)
    return Taps(firsts, weights, fixed)


def resample(pictures: NDArray[Any], out: NDArray[Any]) -> None:
    """From contiguous (n, height, width, channels) to the same at another height and width."""
    _, height, width, channels = pictures.shape
    down, across = taps(height, out.shape[1]), taps(width, out.shape[2])
    line, new_line = width * channels, out.shape[2] * channels
    fits_vectors = _WOVEN * channels <= _LANES and line >= _BLOCK
    is_fast = pictures.dtype == out.dtype == np.uint8 and fits_vectors
    if is_fast and max(down.fixed.shape[1], across.fixed.shape[1]) <= _MOST_FAST_TAPS:
        # The lines at work. A vector reaches past a line's last pixel, so they have a margin.
        blended = np.empty((_WOVEN, line), np.uint16)
        woven = np.empty((_VECTORS, _WOVEN * line + _LANES), np.uint16)
        finished = np.empty((_VECTORS, new_line + _LANES), "<u4")  # a byte for each woven line
        source = pictures.ctypes.data, height, line, channels
        _resample_bytes(source, down, across, (blended, woven, finished), out.reshape(-1, new_line))
        return
    # One compiled loop serves every other dtype, a picture at a time.
    blended_line, resized = np.empty(line), np.empty(out.shape[1:])
    for picture, target in zip(pictures, out, strict=True):
        lines = picture.astype(np.float64).reshape(height, line)
        _resample_floats(lines, down, across, blended_line, resized)
        target[...] = resized if out.dtype.kind == "f" else np.rint(resized)


def _blender(source_bits: int, target_bits: int) -> Any:
    """A weighted sum of vectors, which the compiler does not find by itself. Sums are 8.8 bits.

    For j below _VECTORS, it stores at `target + j * target_pitch` the sum over k below `count` of
    `weights[k]` times the vector at `source + j * source_pitch + k * step`. All are byte addresses.
    """

    def vector(bits: int) -> Any:
        return ir.VectorType(ir.IntType(bits), _LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, source_pitch, step, weights, count, target, target_pitch = arguments

        def at(kind: Any, address: Any, times: Any, pitch: Any) -> Any:
            times = address.type(times) if isinstance(times, int) else times
            return builder.inttoptr(
                builder.add(address, builder.mul(times, pitch)), kind.as_pointer()
            )

        def spread(value: Any) -> Any:
            one = builder.insert_element(vector(16)(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(one, one, vector(32)(None))

        # Each product is rounded down, by half a unit on average; so is the last step, to bytes.
        bias = builder.add(
            builder.lshr(count, count.type(1)), count.type(128 if target_bits == 8 else 0)
        )
        start = spread(builder.trunc(bias, ir.IntType(16)))
        sums = [cgutils.alloca_once_value(builder, start) for _ in range(_VECTORS)]
        with cgutils.for_range(builder, count) as loop:
            weight = builder.load(at(ir.IntType(16), weights, loop.index, count.type(2)))
            weight = builder.zext(spread(weight), vector(32))
            tap = builder.add(source, builder.mul(loop.index, step))
            for j, total in enumerate(sums):
                values = builder.load(at(vector(source_bits), tap, j, source_pitch), align=1)
                if source_bits == 8:
                    values = builder.shl(builder.zext(values, vector(16)), vector(16)([8] * _LANES))
                product = builder.mul(builder.zext(values, vector(32)), weight)
                high = builder.trunc(builder.lshr(product, vector(32)([16] * _LANES)), vector(16))
                builder.store(builder.add(builder.load(total), high), total)
        for j, total in enumerate(sums):
            values = builder.load(total)
            if target_bits == 8:
                values = builder.trunc(builder.lshr(values, vector(16)([8] * _LANES)), vector(8))
            builder.store(values, at(vector(target_bits), target, j, target_pitch), align=1)
        return context.get_dummy_value()

    def blend(context, source, source_pitch, step, weights, count, target, target_pitch):  # type: ignore[no-untyped-def]
        return types.void(*[types.int64] * 7), generate

    return intrinsic(blend)


_blend_lines = _blender(8, 16)
_blend_pixels = _blender(16, 8)


@compiled
def _resample_bytes(
    source: tuple[int, int, int, int],
    down: Taps,
    across: Taps,
    buffers: tuple[Any, Any, Any],
    out: Any,
) -> None:
    address, height, line, channels = source
    blended, woven, finished = buffers
    taps_y, taps_x = down.fixed.shape[1], across.fixed.shape[1]
    for top in range(0, len(out), _VECTORS * _WOVEN):
        count = min(_VECTORS * _WOVEN, len(out) - top)
        for j in range(count):
            picture, y = divmod(top + j, len(down.first))
            start = address + (picture * height + down.first[y]) * line
            weights, target = down.fixed[y].ctypes.data, blended[j % _WOVEN].ctypes.data
            for block in range(0, line, _BLOCK):
                at = min(block, line - _BLOCK)
                _blend_lines(start + at, _LANES, line, weights, taps_y, target + 2 * at, 2 * _LANES)
            if j % _WOVEN == _WOVEN - 1 or j == count - 1:
                _weave(blended, woven[j // _WOVEN])
        pitch, new_pitch, pixel = woven.strides[0], finished.strides[0], _WOVEN * channels
        for x in range(len(across.first)):
            start = woven.ctypes.data + 2 * pixel * across.first[x]
            weights = across.fixed.ctypes.data + 2 * taps_x * x
            target = finished.ctypes.data + pixel * x
            _blend_pixels(start, pitch, 2 * pixel, weights, taps_x, target, new_pitch)
        for j in range(count):
            words, shift, out_line = finished[j // _WOVEN], 8 * (j % _WOVEN), out[top + j]
            for at in range(len(out_line)):
                out_line[at] = words[at] >> shift


@internal
def _weave(lines: Any, woven: Any) -> None:
    first, second, third, fourth = lines[0], lines[1], lines[2], lines[3]
    for at in range(len(first)):
        woven[4 * at] = first[at]
        woven[4 * at + 1] = second[at]
        woven[4 * at + 2] = third[at]
        woven[4 * at + 3] = fourth[at]


@compiled
def _resample_floats(lines: Any, down: Taps, across: Taps, blended: Any, out: Any) -> None:
    """Values of weight 0 are left out, so that a NaN spreads no further than it counts."""
    new_height, new_width, channels = out.shape
    for y in range(new_height):
        blended[:] = 0
        for k, weight in enumerate(down.weights[y]):
            if weight:
                line = lines[down.first[y] + k]
                for at in range(len(blended)):
                    blended[at] += weight * line[at]
        for x in range(new_width):
            for channel in range(channels):
                total = 0.0
                for k in range(across.weights.shape[1]):
                    weight = across.weights[x, k]
                    if weight:
                        total += weight * blended[(across.first[x] + k) * channels + channel]
                out[y, x, channel] = total
