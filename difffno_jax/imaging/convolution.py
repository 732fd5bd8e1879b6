"""The zero-padded 3x3 convolution, with the fastest algorithm for each backend."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array

from difffno_jax.array_types import ConvKernel, FeatureMap
from difffno_jax.imaging.winograd import convolve_winograd

_MIN_WINOGRAD_CHANNELS = 32  # with fewer, the transforms cost more than they save


def convolve(x: FeatureMap, kernel: ConvKernel, dtype: DTypeLike = jnp.float32) -> FeatureMap:
    """Returns the zero-padded correlation of `x` with `kernel`, computed and returned in `dtype`."""
    is_wide = min(kernel.shape[2:]) >= _MIN_WINOGRAD_CHANNELS
    use_winograd = is_wide and jnp.dtype(dtype) == jnp.float32 and jax.default_backend() == "cpu"
    return (convolve_winograd if use_winograd else convolve_direct)(x.astype(dtype), kernel.astype(dtype))


def convolve_direct(x: FeatureMap, kernel: ConvKernel) -> FeatureMap:
    """`convolve` by XLA's convolution, in the common dtype of `x` and `kernel`."""
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def convolve_im2col(x: FeatureMap, kernel: ConvKernel) -> FeatureMap:
    """`convolve` as one product with a matrix of patches. It is the only one that does not copy `kernel`."""
    padded, (height, width) = pad_one_pixel(x), x.shape[1:3]
    shifted = [padded[:, row : row + height, column : column + width] for row, column in np.ndindex(3, 3)]
    return jnp.tensordot(jnp.concatenate(shifted, axis=-1), kernel.reshape(-1, kernel.shape[-1]), 1)


def pad_one_pixel(x: Array) -> Array:
    """Returns the NHWC array `x` with a border of one zero pixel."""
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
