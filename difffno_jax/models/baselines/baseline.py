"""The baselines' base class and layers: any encoder, then a decoder that corrects bicubic upsampling."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from difffno_jax.array_types import FeatureMap, ImageBatch, Mask
from difffno_jax.config.baselines import BaselineConfig
from difffno_jax.imaging.convolution import convolve
from difffno_jax.imaging.grid import Grid
from difffno_jax.layers.convolution import make_kernel_init
from difffno_jax.layers.pointwise import masked
from difffno_jax.models.registry import build
from difffno_jax.models.upscaler import Estimate, Upscaler, add_to_bicubic


class Features(NamedTuple):
    image: ImageBatch
    encoded: FeatureMap
    summaries: Any = None  # statistics of the full image


class Baseline(Upscaler):
    """A subclass defines `decode`.

    Linear maps on the input grid belong in `decode`, not in `features`: the margin of a chunk's window covers
    their radius, and their hundreds of channels are then never stored for a full tile.
    """

    config: BaselineConfig

    def setup(self) -> None:
        self.encoder = build(self.config.encoder, dtype=self.dtype)

    def features(
        self, y: ImageBatch, encoded: FeatureMap, valid: Mask | None, scale: Array, constants: None
    ) -> Features:
        return Features(y, masked(encoded, valid))

    def render(self, features: Features, grid: Grid) -> Estimate:
        return Estimate(add_to_bicubic(features.image, self.decode(features, grid), grid))

    def decode(self, features: Features, grid: Grid) -> ImageBatch:
        """Returns the correction to bicubic upsampling at the pixels of `grid`, in feature units."""
        raise NotImplementedError

    def get_cell_size(self, grid: Grid) -> Float[Array, "batch 2"]:
        """Returns the height and width of an output pixel of `grid`, in units of half an input pixel."""
        return 2 / self.clip_scale(grid.scale)


class NeighborhoodConv(nn.Module):
    """A linear map of each pixel's 3x3 neighborhood (LIIF's feature unfolding), as a convolution."""

    features: int
    use_bias: bool = True
    gain: float = 1.0  # scales the variance of the initial kernel
    dtype: DTypeLike = jnp.float32  # of the computation

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        kernel = self.param("kernel", make_kernel_init(self.gain), (3, 3, x.shape[-1], self.features))
        x = convolve(x, kernel, self.dtype).astype(x.dtype)
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, (self.features,))[None, None, None]
        return x


class OutputMLP(nn.Module):
    """An MLP to the image's channels, whose last layer is initialized to zero."""

    channels: int
    width: int
    hidden_layer_count: int
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, x: Float[Array, "*points features"]) -> Float[Array, "*points channels"]:
        for index in range(self.hidden_layer_count):
            dense = nn.Dense(self.width, kernel_init=nn.initializers.he_uniform(), name=f"hidden_{index}")
            x = self.activation(dense(x))
        return nn.Dense(self.channels, kernel_init=nn.initializers.zeros, name="output")(x)
