"""The 3x3 convolution as a layer, and inside a scan over layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from difffno_jax.array_types import ConvKernel, FeatureMap, Mask
from difffno_jax.imaging.convolution import convolve, convolve_direct
from difffno_jax.imaging.winograd import convolve_winograd
from difffno_jax.layers.pointwise import masked


def convolve_in_loop(x: FeatureMap, kernel: ConvKernel, dtype: DTypeLike = jnp.float32) -> FeatureMap:
    """`convolve` for the body of a `lax.scan`, where the gradient of XLA's CPU convolution is very slow."""
    return _convolve_in_loop(x.astype(dtype), kernel.astype(dtype))


def make_kernel_init(gain: float = 1.0, stacked: bool = False) -> nn.initializers.Initializer:
    """Returns a uniform initializer of variance `gain` / fan-in. If `stacked`, axis 0 indexes layers."""
    return nn.initializers.variance_scaling(gain, "fan_in", "uniform", batch_axis=(0,) * stacked)


class Conv3x3(nn.Module):
    """A 3x3 convolution without bias that keeps the channel count and the dtype of its input."""

    gain: float = 1.0  # scales the variance of the initial kernel
    dtype: DTypeLike = jnp.float32  # of the computation; the kernel is stored in float32

    @nn.compact
    def __call__(self, x: FeatureMap, valid: Mask | None = None) -> FeatureMap:
        """Convolves `x`, which must be zero where `valid` is false. The result is zero there too."""
        kernel = self.param("kernel", make_kernel_init(self.gain), (3, 3, x.shape[-1], x.shape[-1]))
        return masked(convolve(x, kernel, self.dtype).astype(x.dtype), valid)


@jax.custom_jvp
def _convolve_in_loop(x: FeatureMap, kernel: ConvKernel) -> FeatureMap:
    return convolve(x, kernel, x.dtype)


@_convolve_in_loop.defjvp
def _differentiate_in_loop(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    is_cpu = jax.default_backend() == "cpu"
    return jax.jvp(convolve_winograd if is_cpu else convolve_direct, primals, tangents)
