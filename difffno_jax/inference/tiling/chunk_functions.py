"""The compiled functions of the chunked schedule. Each works on one chunk of one image."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from difffno_jax.array_types import ImageBatch
from difffno_jax.diffusion.sampler import Sampler
from difffno_jax.imaging.grid import Grid
from difffno_jax.inference.conversion import DeviceConversion
from difffno_jax.inference.sampling import sample_texture
from difffno_jax.inference.tiling.outputs import select_output
from difffno_jax.inference.tiling.strips import bind_render, render_chunk_in_strips
from difffno_jax.layers.interpolation import bicubic
from difffno_jax.models.upscaler import Estimate, Features, Upscaler, Variables

Blocks = tuple[Float[Array, "H h"], Float[Array, "W w"]]  # matrices for the rows and for the columns


class NetworkFunctions(NamedTuple):
    """The functions that depend on a network. As a static argument, it would be hashed at every call."""

    render_estimate: Any
    render_chunk: Any
    sample_image: Any


@lru_cache(maxsize=32)
def get_network_functions(network: Upscaler) -> NetworkFunctions:
    def render_estimate(variables: Variables, features: Features, grid: Grid) -> Estimate:
        render = bind_render(network, variables)
        is_cpu = jax.default_backend() == "cpu"
        return render_chunk_in_strips(render, features, grid) if is_cpu else render(features, grid)

    def render_chunk(
        output: str,
        variables: Variables,
        features: Features,
        grid: Grid,
        texture: tuple[ImageBatch, Grid] | None,
        downsampling: Blocks | None,
    ) -> tuple[ImageBatch, ImageBatch | None]:
        """Returns the estimate's `output` plus the upsampled `texture`, and its downsampling."""
        values = select_output(network, render_estimate(variables, features, grid), output)
        return _mask_and_downsample(
            values if texture is None else values + bicubic(*texture), grid, downsampling
        )

    def sample_image(
        sampler: Sampler,
        is_texture: bool,
        variables: Variables,
        estimate: Estimate,
        grid: Grid,
        detail: Array,
        seed: Array,
    ) -> ImageBatch:
        """Returns a sample, or its difference from the estimate if `is_texture`."""
        bound, arguments = network.bind(variables), (estimate, grid, sampler, detail, jax.random.key(seed))
        return sample_texture(bound, *arguments) if is_texture else bound.refine(*arguments)

    return NetworkFunctions(
        jax.jit(render_estimate),
        jax.jit(render_chunk, static_argnums=0),
        jax.jit(sample_image, static_argnums=(0, 1)),
    )


def _mask_and_downsample(
    values: ImageBatch, grid: Grid, downsampling: Blocks | None
) -> tuple[ImageBatch, ImageBatch | None]:
    if downsampling is None:
        return jnp.where(grid.valid, values, 0), None
    rows, columns = downsampling
    values = jnp.where(grid.valid, values, 0)
    return values, _multiply_columns(columns, _multiply_rows(rows, values))


downsample_chunk = jax.jit(_mask_and_downsample)


@partial(jax.jit, static_argnums=0)
def finish_chunk(
    dtype: np.dtype,
    values: ImageBatch,
    pseudoinverse: Blocks | None,
    residual: ImageBatch | None,
    conversion: DeviceConversion,
) -> tuple[Array, Bool[Array, ""]]:
    """Returns `values` + A⁺ `residual` as pixels of `dtype`, and whether the sum was finite."""
    if pseudoinverse is not None and residual is not None:
        rows, columns = pseudoinverse
        values += _multiply_rows(rows, _multiply_columns(columns, residual))
    return conversion.from_network(values, dtype), jnp.isfinite(values.sum())


# Only the product with the columns needs transposes, so the callers apply it to the smaller image.
def _multiply_rows(matrix: Float[Array, "H h"], x: Float[Array, "1 h w c"]) -> Float[Array, "1 H w c"]:
    return jnp.tensordot(matrix, x[0], 1, precision="highest")[None]


def _multiply_columns(matrix: Float[Array, "W w"], x: Float[Array, "1 h w c"]) -> Float[Array, "1 h W c"]:
    return _multiply_rows(matrix, x.swapaxes(1, 2)).swapaxes(1, 2)
