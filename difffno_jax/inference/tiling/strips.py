"""Renders a grid as a loop over strips of rows, inside one compiled call.

Every strip reuses the same buffers. That bounds an accelerator's memory, and keeps a CPU's in its cache.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from difffno_jax.imaging.grid import Grid
from difffno_jax.layers.interpolation import INTERPOLATION_RADIUS
from difffno_jax.models.upscaler import Estimate, Features, Upscaler, Variables

RenderFunction = Callable[[Features, Grid], Estimate]

_MAX_CHUNK_STRIP_PIXELS = 32 * 256  # of the output
_WINDOW_MARGIN = 2 * INTERPOLATION_RADIUS + 1  # the rows of a window that do not depend on the output's size


def bind_render(network: Upscaler, variables: Variables) -> RenderFunction:
    """Returns `network.render` as a plain function, for use inside `lax` loops."""
    return lambda features, grid: network.bind(variables).render(features, grid)


def render_in_strips(render: RenderFunction, features: Features, grid: Grid, min_count: int) -> Estimate:
    """Returns `render(features, grid)`, computed in at least `min_count` strips of equal height."""
    batch_size, height = grid.rows.holder.shape
    strip_count = next(count for count in range(min(min_count, height), height + 1) if height % count == 0)
    strip_height = height // strip_count

    def render_strip(start: ArrayLike) -> Estimate:
        return render(features, Grid(_slice_rows(grid.rows, start, strip_height, rank=2), grid.columns))

    if strip_count == 1:
        return render_strip(0)
    strips = lax.map(render_strip, jnp.arange(0, height, strip_height))
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(batch_size, height, *x.shape[3:]), strips)


def render_chunk_in_strips(render: RenderFunction, features: Features, grid: Grid) -> Estimate:
    """`render_in_strips` for a chunk of one image, whose `features` are a window from `chunk_geometry`.

    Each strip receives only the rows of `features` that it reads.
    """
    height, width = (axis.holder.shape[1] for axis in grid)
    window_height = next(x.shape[1] for x in jax.tree.leaves(features) if x.ndim == 4)

    def render_from_crop(features: Features, strip: Grid) -> Estimate:
        rows = strip.rows
        length = math.ceil((window_height - _WINDOW_MARGIN) * rows.holder.shape[1] / height) + _WINDOW_MARGIN
        start = jnp.clip(rows.holder[0, 0] - INTERPOLATION_RADIUS, 0, window_height - length)
        rows = rows._replace(holder=rows.holder - start, length=rows.length - start)
        return render(_slice_rows(features, start, length, rank=4), Grid(rows, strip.columns))

    min_count = math.ceil(height * width / _MAX_CHUNK_STRIP_PIXELS)
    return render_in_strips(render_from_crop, features, grid, min_count)


def _slice_rows[Tree](tree: Tree, start: ArrayLike, length: int, rank: int) -> Tree:
    """Slices axis 1 of the arrays in `tree` that have `rank` axes."""
    return jax.tree.map(
        lambda x: lax.dynamic_slice_in_dim(x, start, length, 1) if x.ndim == rank else x, tree
    )
