"""The grids and matrices of the chunks along one axis of a tile, cached on the device."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from difffno_jax.imaging import consistency
from difffno_jax.imaging.grid import Axis, Grid, locate_pixels
from difffno_jax.inference.features.crops import crop_maps
from difffno_jax.inference.tiling.plan import (
    AxisPlan,
    Rectangle,
    TileAxis,
    shift_range,
    shift_rectangle,
    split_into_chunks,
)
from difffno_jax.layers.interpolation import INTERPOLATION_RADIUS
from difffno_jax.models.upscaler import TilingRequirements

# In output pixels, by lower bound of the scale.
_CHUNK_SIZES = {1: 128, 2: 128, 4: 256}
ESTIMATE_CHUNK_SIZE = 128  # for the estimate that a solve starts from
_SAMPLER_CHUNK_SIZES = (128, 256, 384, 512, 768, 1024)
_CONSISTENCY_HALO = consistency.HALO + INTERPOLATION_RADIUS


class Interpolation(NamedTuple):
    """Some pixels of a fine grid, and the window of a coarse grid that they are interpolated from."""

    window: range
    axis: Axis  # relative to `window`


class ChunkAxis(NamedTuple):
    """The rows or the columns of a chunk of the output."""

    outputs: range  # with padding
    features: Interpolation
    texture: Interpolation | None  # from the sampling grid, if there is a sampler
    downsampled: range  # input pixels that A maps the chunk to
    downsampling: Float[Array | np.ndarray, "downsampled outputs"] | None  # that block of A
    correcting: range  # input pixels whose residual corrects the chunk
    pseudoinverse: Float[Array | np.ndarray, "outputs correcting"] | None  # that block of A⁺


class SamplerChunkAxis(NamedTuple):
    """The rows or the columns of one solve, on the sampling grid."""

    computed: range
    retained: range
    axis: Axis  # of `computed`
    parts: list[Interpolation]  # `computed` in runs of `ESTIMATE_CHUNK_SIZE`, omitting pure padding


def crop_window(
    maps: Any, extent: Rectangle, rows: Interpolation, columns: Interpolation
) -> tuple[Any, Grid]:
    """Returns the window of `maps`, which cover `extent`, and the grid that is interpolated from it."""
    window = shift_rectangle((rows.window, columns.window), extent)
    return crop_maps(maps, *window), Grid(rows.axis, columns.axis)


def get_min_scale(plans: Sequence[AxisPlan]) -> int:
    """Returns 1, 2 or 4, a lower bound of the scales. Scales with the same bound share executables."""
    return max(
        k for k in _CHUNK_SIZES if k == 1 or all(k * p.input_length <= p.sampling_length for p in plans)
    )


@lru_cache(maxsize=32)
def get_chunk_axes(
    plan: AxisPlan, tile: TileAxis, min_scale: int, has_texture: bool, device: Any
) -> list[ChunkAxis]:
    """Returns the chunks that cover `tile.rendered`."""
    size = _CHUNK_SIZES[min_scale]
    axes, input_count = [], size // min_scale + 1
    for start in tile.rendered[::size]:
        outputs = range(start, start + size)
        first_input = locate_pixels(plan.input_length, plan.output_length, start)[0]
        downsampled = _make_window(first_input, input_count, INTERPOLATION_RADIUS, tile.encoded.start)
        correcting = _make_window(first_input, input_count, _CONSISTENCY_HALO, tile.encoded.start)
        window = _make_window(first_input, input_count, INTERPOLATION_RADIUS, tile.interpolated.start)
        features = Interpolation(window, plan.make_output_axis(outputs, window.start, tile.rendered.stop))
        texture = downsampling = pseudoinverse = None
        if has_texture:
            first_sample = locate_pixels(plan.sampling_length, plan.output_length, start)[0]
            window = _make_window(first_sample, size, INTERPOLATION_RADIUS, tile.textured.start)
            texture = Interpolation(window, plan.make_texture_axis(outputs, window.start))
        if plan.has_consistency:
            matrices = consistency.get_consistency_matrices(
                plan.input_length, plan.output_length, tile.encoded, tile.rendered
            )
            rows = shift_range(outputs, tile.rendered.start)
            downsampling = matrices.get_downsampling_block(shift_range(downsampled, tile.encoded.start), rows)
            pseudoinverse = matrices.get_pseudoinverse_block(
                shift_range(correcting, tile.encoded.start), rows
            )
        axes.append(
            ChunkAxis(outputs, features, texture, downsampled, downsampling, correcting, pseudoinverse)
        )
    return _put_arrays(axes, device)


@lru_cache(maxsize=32)
def get_sampler_chunk_axes(
    plan: AxisPlan, tile: TileAxis, min_scale: int, is_untiled: bool, device: Any
) -> list[SamplerChunkAxis]:
    """Returns the solves whose retained pixels cover `tile.textured`; only one if `is_untiled`."""
    stop, axes = tile.sampled.stop, []
    size = _choose_sampler_chunk_size(tile, plan.sampler_reach, is_untiled)
    for computed, retained in split_into_chunks(tile.textured, stop, size, plan.sampler_reach):
        parts = []
        for start in range(computed.start, min(computed.stop, stop), ESTIMATE_CHUNK_SIZE):
            first_input = locate_pixels(plan.input_length, plan.sampling_length, start)[0]
            input_count = ESTIMATE_CHUNK_SIZE // min_scale + 1
            window = _make_window(first_input, input_count, INTERPOLATION_RADIUS, tile.interpolated.start)
            axis = plan.make_sampling_axis(range(start, start + ESTIMATE_CHUNK_SIZE), window.start, stop)
            parts.append(Interpolation(window, axis))
        axes.append(SamplerChunkAxis(computed, retained, plan.make_sampling_axis(computed, 0, stop), parts))
    return _put_arrays(axes, device)


def _choose_sampler_chunk_size(tile: TileAxis, reach: TilingRequirements, is_untiled: bool) -> int:
    """Returns the size for which the solves cover the fewest pixels, counting halos and padding."""

    def round_up(length: int) -> int:
        larger_sizes = (size for size in _SAMPLER_CHUNK_SIZES if size >= length)
        return next(larger_sizes, math.ceil(length / ESTIMATE_CHUNK_SIZE) * ESTIMATE_CHUNK_SIZE)

    def count_pixels(size: int) -> int:
        return size * len(list(split_into_chunks(tile.textured, tile.sampled.stop, size, reach)))

    min_size = round_up(4 * sum(reach))
    if is_untiled or len(tile.sampled) <= max(_SAMPLER_CHUNK_SIZES[-1], min_size):
        return round_up(len(tile.sampled))
    return min((max(size, min_size) for size in _SAMPLER_CHUNK_SIZES[-2:]), key=count_pixels)


def _make_window(first: int, count: int, halo: int, min_start: int) -> range:
    """Returns a range of length `count` + 2 `halo` that holds `count` pixels from `first`, and their halo."""
    start = max(first - halo, min_start)
    return range(start, start + count + 2 * halo)


def _put_arrays[Tree](tree: Tree, device: Any) -> Tree:
    return jax.tree.map(lambda x: jax.device_put(x, device) if isinstance(x, np.ndarray) else x, tree)
