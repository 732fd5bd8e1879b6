"""The convolutional part of VGG-16 (Simonyan and Zisserman, 2015), as a feature extractor."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from difffno_jax.array_types import ConvKernel, FeatureMap
from difffno_jax.imaging.convolution import convolve, convolve_direct, convolve_im2col

Weights = dict[str, Any]  # "STAGE.LAYER.kernel" and "STAGE.LAYER.bias"; a metric adds its own keys

# For each stage, the indices of its convolutions in torchvision's `vgg16().features`.
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
TOTAL_STRIDE = 2 ** (len(STAGES) - 1)

_MAX_WINOGRAD_VALUES = 2**22  # of an output; on larger maps, page faults in the transforms outweigh the gain
_IMAGENET_MEAN = np.reshape(np.float32([0.485, 0.456, 0.406]), (1, 1, 1, 3))
_IMAGENET_STD = np.reshape(np.float32([0.229, 0.224, 0.225]), (1, 1, 1, 3))


class Pooling(NamedTuple):
    """The stride-2 downsampling between two stages."""

    apply: Callable[[FeatureMap], FeatureMap]
    rounds_up: bool  # whether an odd length n becomes ceil(n / 2), instead of floor(n / 2)
    halo: int  # the last stage's receptive-field radius, rounded up to a multiple of TOTAL_STRIDE

    def get_length(self, input_length: Any, stage: int) -> Any:
        """Returns the length at `stage` of an axis that has `input_length` pixels in the image."""
        return -(-input_length >> stage) if self.rounds_up else input_length >> stage


def _apply_max_pooling(x: FeatureMap) -> FeatureMap:
    """Returns the maximum of each 2x2 block. The gradient of `reduce_window` would be a slow scatter."""
    batch, height, width, channels = x.shape
    blocks = x[:, : height // 2 * 2, : width // 2 * 2].reshape(batch, height // 2, 2, width // 2, 2, channels)
    return jnp.maximum(*jnp.unstack(jnp.maximum(*jnp.unstack(blocks, axis=2)), axis=3))


MAX_POOLING = Pooling(_apply_max_pooling, rounds_up=False, halo=96)


def extract_features(
    weights: Weights,
    images: Float[ArrayLike, "batch height width 3"],
    dtype: DTypeLike = jnp.float32,
    *,
    pooling: Pooling = MAX_POOLING,
    valid_size: Int[Array, "2"] | None = None,
) -> list[FeatureMap]:
    """Returns the last activations of each of the five stages, for RGB `images` in [0, 1].

    Convolutions and activations use `dtype`, whatever the dtype of `weights`. Pixels beyond
    `valid_size` (height, width) are padding, and do not affect the activations inside it.
    """

    def mask_padding(x: FeatureMap, stage: int) -> FeatureMap:
        return x if valid_size is None else mask_outside(x, (0, 0), pooling.get_length(valid_size, stage))

    x = ((jnp.asarray(images) - _IMAGENET_MEAN) / _IMAGENET_STD).astype(dtype)
    features = []
    for stage, layers in enumerate(STAGES):
        x = mask_padding(pooling.apply(x) if stage else x, stage)
        for layer in range(len(layers)):
            kernel = jnp.asarray(weights[f"{stage}.{layer}.kernel"], dtype)
            bias = jnp.asarray(weights[f"{stage}.{layer}.bias"], dtype).reshape(1, 1, 1, -1)
            x = mask_padding(jax.nn.relu(_convolve(x, kernel) + bias), stage)
        features.append(x)
    return features


def _convolve(x: FeatureMap, kernel: ConvKernel) -> FeatureMap:
    """`convolve`, with the algorithm that is fastest on a CPU for the size of `x`."""
    pixel_count, channel_count = math.prod(x.shape[:3]), kernel.shape[-1]
    if jax.default_backend() != "cpu" or pixel_count * channel_count > _MAX_WINOGRAD_VALUES:
        return convolve_direct(x, kernel)
    if 2 * pixel_count < channel_count:  # transforming `kernel` would take longer than the products
        return convolve_im2col(x, kernel)
    return convolve(x, kernel, x.dtype)


def mask_outside(x: FeatureMap, start: Any, stop: Any) -> FeatureMap:
    """Returns `x` with zeros outside the rectangle from `start` to `stop`, both given as (row, column)."""
    rows, columns = (jax.lax.broadcasted_iota(jnp.int32, (1, *x.shape[1:3], 1), axis) for axis in (1, 2))
    return jnp.where(
        (start[0] <= rows) & (rows < stop[0]) & (start[1] <= columns) & (columns < stop[1]), x, 0
    )
