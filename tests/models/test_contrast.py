"""The local contrast that conditions the score network."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from difffno_jax import InputError, models, resize
from difffno_jax.config import DiffFNOConfig
from difffno_jax.imaging.grid import whole_grid
from difffno_jax.models.contrast import compute_local_mean


def average_neighborhoods(y):
    return ndimage.generic_filter(y, np.nanmean, size=(1, 5, 5, 1), mode="constant", cval=np.nan)


def test_local_mean_averages_the_valid_pixels_with_or_without_padding():
    y = np.random.default_rng(0).random((2, 9, 7, 3), np.float32)
    expected = average_neighborhoods(y)
    np.testing.assert_allclose(compute_local_mean(y, None), expected, rtol=1e-5)

    padding = ((0, 0), (0, 4), (0, 6), (0, 0))
    valid = np.pad(np.ones((2, 9, 7, 1), bool), padding)
    actual = compute_local_mean(np.pad(y, padding, constant_values=1), valid)
    np.testing.assert_allclose(actual, np.pad(expected, padding), rtol=1e-5)


def test_contrast_changes_only_the_last_conditioning_channels(model, sample_image):
    y = sample_image[None, 100:132:4, 200:232:4] / np.float32(255)
    plain, actual = (
        jax.jit(models.build(model.config.model.updated({"condition_on_contrast": is_enabled})).apply)(
            model.variables, y, whole_grid(1, (8, 8), (32, 32))
        )
        for is_enabled in (False, True)
    )
    high_pass = plain.mean - resize(average_neighborhoods(y)[0], (32, 32))[None]
    expected = plain.conditioning.at[..., -3:].add(np.arcsinh(high_pass / (2 * plain.std)))
    np.testing.assert_allclose(actual.conditioning, expected, atol=1e-3)
    np.testing.assert_allclose(actual.mean, plain.mean, atol=1e-6)
    np.testing.assert_allclose(actual.std, plain.std, atol=1e-6)


def test_contrast_needs_a_conditioning_channel_for_each_band():
    with pytest.raises(InputError, match=r"at least model.channels \(5\); got 4"):
        DiffFNOConfig(channels=5, condition_on_contrast=True)
