from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from difffno_jax.imaging.convolution import convolve, convolve_direct, convolve_im2col
from difffno_jax.imaging.winograd import convolve_winograd
from difffno_jax.layers.convolution import Conv3x3, convolve_in_loop
from tests.support.random_layers import sample_features


def get_neighborhoods(x):
    padded = np.pad(x.astype(float), ((0, 0), (1, 1), (1, 1), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))


def correlate(x, kernel):
    return np.einsum("bhwcij,ijcf->bhwf", get_neighborhoods(x), kernel)


@partial(jax.jit, static_argnums=0)
def compute_value_and_gradients(function, x, kernel, cotangent):
    value, vjp = jax.vjp(function, x, kernel)
    return function(x, kernel), value, *vjp(cotangent)


@pytest.mark.parametrize(
    ("function", "shape", "features"),
    [
        (convolve_direct, (2, 5, 7, 3), 2),
        (convolve_im2col, (2, 5, 7, 3), 2),
        pytest.param(convolve_winograd, (1, 4, 4, 1), 1, marks=pytest.mark.slow),
        pytest.param(convolve_winograd, (2, 8, 12, 5), 3, marks=pytest.mark.slow),
        pytest.param(convolve_winograd, (1, 8, 1, 1), 1, marks=pytest.mark.slow),
        (convolve_winograd, (2, 24, 11, 5), 3),
        pytest.param(convolve, (2, 8, 12, 64), 48, marks=pytest.mark.slow),  # wide enough for Winograd's form
        (convolve, (1, 7, 8, 32), 32),
        (convolve, (1, 1, 1, 3), 3),
        pytest.param(convolve_in_loop, (2, 5, 7, 3), 2, marks=pytest.mark.slow),
    ],
)
def test_convolution_value_and_gradients_equal_sum_over_neighbors(function, shape, features):
    x, kernel = sample_features(*shape, seed=0), sample_features(3, 3, shape[3], features)
    cotangent = sample_features(*shape[:3], features, seed=2)
    value = correlate(x, kernel)
    x_gradient = correlate(cotangent, kernel[::-1, ::-1].swapaxes(2, 3))
    kernel_gradient = np.einsum("bhwcij,bhwf->ijcf", get_neighborhoods(x), cotangent)
    results = compute_value_and_gradients(function, x, kernel, cotangent)
    for result, expected in zip(results, (value, value, x_gradient, kernel_gradient), strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("channels", [1, 5])
def test_stacked_conv3x3_ignores_masked_padding(channels):
    x, kernel = sample_features(1, 5, 6, channels, seed=0), sample_features(3, 3, channels, channels)
    padding = ((0, 0), (0, 3), (0, 2), (0, 0))
    valid = np.pad(np.ones((1, 5, 6, 1), bool), padding)
    layer = partial(jax.jit(Conv3x3().apply), {"params": {"kernel": kernel}})
    expected = np.pad(correlate(correlate(x, kernel), kernel), padding)
    np.testing.assert_allclose(layer(layer(np.pad(x, padding), valid), valid), expected, atol=1e-4)


def test_conv3x3_computes_in_its_dtype_and_returns_the_input_dtype():
    x, kernel = sample_features(1, 5, 6, 4, seed=0), sample_features(3, 3, 4, 4)
    actual = np.asarray(jax.jit(Conv3x3(dtype=jnp.bfloat16).apply)({"params": {"kernel": kernel}}, x))
    expected = correlate(x, kernel)
    assert actual.dtype == np.float32
    assert 1e-4 < np.abs(actual - expected).max() / np.abs(expected).max() < 1e-2
