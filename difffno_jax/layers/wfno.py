"""The Weighted Fourier Neural Operator (Eq. 3-6), on grids of one, two or three dimensions."""

from collections.abc import Sequence
from functools import reduce

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from difffno_jax.array_types import GridFeatures, GridMask
from difffno_jax.errors import InputError
from difffno_jax.layers.pointwise import CenteredActivation, Linear, masked

SpectralKernel = Float[Array, "channels *taps"]
Spectrum = Complex[Array, "channels *modes"]
Scalar = Float[Array, ""] | float


def compute_mode_weights(shape: Sequence[int], gamma: Scalar, alpha: Scalar) -> Float[Array, "*modes"]:
    """Eq. 5: w(ξ) = 1 + γ‖ξ‖^α, with ξ in cycles per sample, for the `rfftn` modes of a grid of `shape`."""
    frequencies = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    magnitude = np.sqrt(sum(frequency**2 for frequency in frequencies))
    return 1 + gamma * jnp.power(magnitude.astype(np.float32), alpha)


def rebalance_modes(kernel: SpectralKernel, gamma: Scalar, alpha: Scalar) -> SpectralKernel:
    """Eq. 6: returns the kernel of w·P, where P is the spectrum of `kernel`, windowed to the same radius.

    The kernel of ‖ξ‖^α has unbounded support. Truncating it here, on a fixed grid, makes the filter
    independent of the input's size, and lets the input be tiled.
    """
    shape = [2 * length for length in kernel.shape[1:]]
    weighted = jnp.fft.rfftn(kernel, shape) * compute_mode_weights(shape, gamma, alpha)[None]
    return apply_hann_window(jnp.fft.irfftn(weighted, shape)[tuple(map(slice, kernel.shape))])


def apply_hann_window(kernel: SpectralKernel) -> SpectralKernel:
    """Multiplies `kernel` by a separable Hann window that reaches zero one sample beyond each end."""
    windows = (np.hanning(length + 2)[1:-1].astype(np.float32) for length in kernel.shape[1:])
    return kernel * reduce(np.multiply.outer, windows)[None]


def truncate_modes(x: GridFeatures, cutoff: float, margin: int) -> GridFeatures:
    """Removes the modes of `x` above `cutoff` cycles per sample on any axis, and adds `margin` on each side.

    The modes are those of `x` with infinite zero padding, so every output depends on every input. Zeroing
    the bins of an FFT would give a different filter for each padded length.
    """
    for axis, length in enumerate(x.shape[1:-1], 1):
        distance = jnp.arange(-margin, length + margin)[:, None] - jnp.arange(length)[None]
        low_pass = 2 * cutoff * jnp.sinc(2 * cutoff * distance.astype(jnp.float32))
        x = jnp.moveaxis(jnp.tensordot(low_pass, x, (1, axis), precision="highest"), 0, axis)
    return x


def get_fft_length(minimum: int) -> int:
    """Returns an even length of at least `minimum` that has no prime factor above 5."""
    odd_factors = (3**threes * 5**fives for threes in range(4) for fives in range(3))
    return min(odd << max((-(-minimum // odd) - 1).bit_length(), 1) for odd in odd_factors)


def compute_kernel_spectrum(kernel: SpectralKernel, shape: Sequence[int]) -> Spectrum:
    """Returns the spectrum of `kernel`, padded so that convolving a grid of `shape` does not wrap around."""
    size = kernel.shape[-1]
    *lengths, last_length = (get_fft_length(max(length + size // 2, size)) for length in shape)
    spectrum = jnp.fft.rfft(kernel, last_length)  # one axis at a time, to skip the rows of zero padding
    for axis, length in enumerate(lengths, 1):
        spectrum = jnp.fft.fft(spectrum, length, axis)
    return spectrum


def convolve_spectrally(x: GridFeatures, spectrum: Spectrum, radius: int) -> GridFeatures:
    """Eq. 4: F⁻¹(P · F[x]) for each channel, with zero padding. `spectrum` is P, of a kernel of `radius`."""
    fft_shape = (*spectrum.shape[1:-1], 2 * (spectrum.shape[-1] - 1))
    modes = jnp.fft.rfftn(jnp.moveaxis(x, -1, 1).astype(jnp.float32), fft_shape)
    filtered = jnp.fft.irfftn(modes * spectrum[None], fft_shape)
    cropped = filtered[..., *(slice(radius, radius + length) for length in x.shape[1:-1])]
    # XLA must store the transpose. Fused with the activation, its loop would not vectorize.
    return lax.optimization_barrier(jnp.moveaxis(cropped, 1, -1).ravel()).reshape(x.shape)


class WFNO(nn.Module):
    """One layer, σ(W v + K v) (Eq. 3). K mixes the channels, then filters every mode of each channel.

    With a `cutoff` and without `rebalancing`, it is a layer of the plain FNO.
    """

    features: int
    radius: int = 8  # of the filter's kernel, in samples
    alpha: float = 0.7  # the exponent of Eq. 5, or its initial value if `learn_alpha`
    rebalancing: bool = True
    cutoff: float | None = None  # in cycles per sample
    learn_alpha: bool = False
    ndim: int = 2  # the number of grid axes: 1, 2 or 3

    def setup(self) -> None:
        size = 2 * self.radius + 1
        filter_init = nn.initializers.normal(0.3 / size ** (self.ndim / 2))
        # P is stored as its inverse transform, which keeps it Hermitian and the parameters real.
        self.filter = self.param("filter", filter_init, (self.features, *(size,) * self.ndim))
        self.gamma = self.param("gamma", nn.initializers.ones, ()) if self.rebalancing else None
        if self.rebalancing and self.learn_alpha:  # a logarithm, since w(0) is finite only for α ≥ 0
            self.log_alpha = self.param("log_alpha", nn.initializers.constant(np.log(self.alpha)), ())
        self.pointwise = Linear(self.features)
        self.mix = Linear(self.features)
        self.activation = CenteredActivation()

    def get_alpha(self) -> Scalar:
        """Returns the exponent α in use: the learned value if there is one, or else `alpha`."""
        return jnp.exp(self.log_alpha) if self.rebalancing and self.learn_alpha else self.alpha

    def compute_kernel(self) -> SpectralKernel:
        """Returns the kernel with which each channel is convolved, not counting any mode truncation."""
        if self.gamma is None:
            return apply_hann_window(self.filter)
        return rebalance_modes(self.filter, self.gamma, self.get_alpha())

    def compute_spectrum(self, *shape: int) -> Spectrum:
        """Returns the `spectrum` argument of `__call__` for inputs whose grid has `shape`."""
        if len(shape) != self.ndim:
            raise InputError(f"WFNO(ndim={self.ndim}) expects {self.ndim} grid axes; got the grid {shape}.")
        margins = 2 * self.radius if self.cutoff else 0
        return compute_kernel_spectrum(self.compute_kernel(), [length + margins for length in shape])

    def __call__(
        self, x: GridFeatures, valid: GridMask | None = None, spectrum: Spectrum | None = None
    ) -> GridFeatures:
        """Applies the layer to `x` where `valid`. A loop passes `spectrum`, so that it is computed once."""
        if spectrum is None:
            spectrum = self.compute_spectrum(*x.shape[1:-1])
        filtered = self._apply_filter(masked(self.mix(x), valid), spectrum)
        return masked(self.activation(self.pointwise(x) + filtered), valid)

    def _apply_filter(self, x: GridFeatures, spectrum: Spectrum) -> GridFeatures:
        radius = self.radius
        if not self.cutoff:
            return convolve_spectrally(x, spectrum, radius)
        with_margin = convolve_spectrally(truncate_modes(x, self.cutoff, radius), spectrum, radius)
        return with_margin[:, *(slice(radius, -radius),) * self.ndim]
