"""The compiled function of the fused schedule, from stored pixels to stored pixels."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, UInt32

from difffno_jax.diffusion.sampler import Sampler
from difffno_jax.imaging.consistency import apply_consistency_matrices
from difffno_jax.imaging.grid import Grid
from difffno_jax.inference.conversion import DeviceConversion
from difffno_jax.inference.sampling import sample_texture
from difffno_jax.inference.tiling.fused_geometry import AxisGeometry
from difffno_jax.inference.tiling.outputs import select_output
from difffno_jax.inference.tiling.strips import bind_render, render_in_strips
from difffno_jax.layers.interpolation import bicubic
from difffno_jax.models.upscaler import Upscaler, Variables

BATCH_AXIS = "batch"


class BatchOptions(NamedTuple):
    """The arguments that select the executable."""

    network: Upscaler
    sampler: Sampler | None
    output: str
    dtype: np.dtype  # of the result
    strip_count: int  # `Upscaler.render` runs on at least this many strips of rows


class BatchParameters(NamedTuple):
    """The arguments that may differ between calls of one executable, for each tile of the batch."""

    row_tile_indices: Int[Array | np.ndarray, "batch"]
    column_tile_indices: Int[Array | np.ndarray, "batch"]
    conversion: DeviceConversion
    consistency: Float[Array | np.ndarray, "batch"]
    detail: Float[Array | np.ndarray, "batch"]
    seed: UInt32[Array | np.ndarray, "batch"]


@partial(jax.jit, static_argnums=(0, 1))
def render_batch(mesh: Mesh, options: BatchOptions, *arguments: Any) -> Array:
    """Runs `_render_shard` on each device of `mesh`, with `parameters` and `pixels` sharded."""
    replicated, sharded = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    return jax.shard_map(
        partial(_render_shard, options),
        mesh=mesh,
        in_specs=(replicated, replicated, sharded, sharded),
        out_specs=sharded,
        check_vma=False,
    )(*arguments)


def _render_shard(
    options: BatchOptions,
    variables: Variables,
    geometry: tuple[AxisGeometry, AxisGeometry],
    parameters: BatchParameters,
    pixels: Array,
) -> Array:
    """Returns the tiles' output pixels, and an extra row that is 1 for each tile whose values are finite."""
    network, sampler, output, dtype, strip_count = options
    rows = jax.tree.map(lambda x: x[parameters.row_tile_indices], geometry[0])
    columns = jax.tree.map(lambda x: x[parameters.column_tile_indices], geometry[1])
    grid, bound = Grid(rows.output, columns.output), network.bind(variables)
    valid = rows.input_valid[:, :, None, None] & columns.input_valid[:, None, :, None]
    y = jnp.where(valid, parameters.conversion.to_network(pixels, network.config.channels), 0)
    features = bound.encode(y, valid, grid.scale)
    estimate = render_in_strips(bind_render(network, variables), features, grid, strip_count)
    values = select_output(network, estimate, output)
    if sampler:
        arguments = sampler, parameters.detail[0], jax.random.key(parameters.seed[0])
        if rows.sampling is None:
            values = bound.refine(estimate, grid, *arguments)
        else:
            sampling_grid = Grid(rows.sampling, columns.sampling)
            estimate = render_in_strips(bind_render(network, variables), features, sampling_grid, strip_count)
            texture = sample_texture(bound, estimate, sampling_grid, *arguments)
            values += bicubic(texture, Grid(rows.texture, columns.texture))
    values = jnp.where(grid.valid, values, 0)
    if rows.consistency is not None:
        values = jax.vmap(apply_consistency_matrices)(
            values, y, rows.consistency, columns.consistency, parameters.consistency
        )
    result = parameters.conversion.from_network(values, dtype)
    is_finite = jnp.isfinite(values).all(axis=(1, 2, 3), keepdims=True).astype(dtype)
    return jnp.concatenate([result, jnp.broadcast_to(is_finite, result[:, :1].shape)], axis=1)
