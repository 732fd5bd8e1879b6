"""Properties of the full model, with the weights of a short training run."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from difffno_jax import resize
from difffno_jax.image_io.reading import read_rgb
from tests.support.scores import compute_psnr


def compute_losses(model, params, batch):
    return model.network.apply({**model.variables, "params": params}, batch, method="losses")


@pytest.mark.slow
def test_every_parameter_has_a_finite_nonzero_gradient(model, batch):
    gradients = jax.jit(jax.grad(lambda params: sum(compute_losses(model, params, batch).values())))(
        model.params
    )
    for name, gradient in flatten_dict(gradients, sep="/").items():
        assert np.isfinite(gradient).all() and np.abs(gradient).max() > 0, name


def test_score_loss_is_below_that_of_a_zero_prediction_on_unseen_images(model, batch):
    score_loss = jax.jit(lambda params: compute_losses(model, params, batch)["score"])
    zeroed_params = {**model.params, "score": jax.tree.map(np.zeros_like, model.params["score"])}
    assert score_loss(model.params) < 0.85 * score_loss(zeroed_params)


@pytest.mark.parametrize("shape", [(120, 120), (60, 60), (65, 65), (20, 20), (60, 160)])
def test_upscale_exceeds_bicubic_psnr_and_downsamples_to_the_input(model, sample_image, shape):
    hr_image = sample_image[60:300, 200:440]
    lr_image = resize(hr_image, shape)
    sr_image = model.upscale(lr_image, size=(240, 240))
    assert compute_psnr(sr_image, hr_image) > compute_psnr(resize(lr_image, (240, 240)), hr_image) + 0.4
    assert compute_psnr(resize(sr_image, shape), lr_image) >= 45


def test_scale_just_above_one_adds_no_checkerboard(model, sample_image):
    lr_image = sample_image[100:200, 200:300] / 255

    def measure_nyquist_amplitude(image):
        return np.abs(np.diff(np.diff(image, 2, axis=0), 2, axis=1)).mean()

    assert measure_nyquist_amplitude(model.upscale(lr_image, 1.01)) < 1.1 * measure_nyquist_amplitude(
        lr_image
    )


def test_the_sampler_at_detail_zero_keeps_the_estimates_psnr(model, sample_image):
    hr_image = sample_image[100:220, 200:320]
    lr_image = resize(hr_image, (30, 30))
    direct, solved = (compute_psnr(model.upscale(lr_image, 4, steps=steps), hr_image) for steps in (0, 30))
    assert abs(direct - solved) < 0.1


def test_detail_adds_texture_that_depends_only_on_the_seed(model, sample_image):
    lr_image = resize(sample_image[100:220, 200:320], (30, 30))
    estimate = model.upscale(lr_image, 4)
    half, full, repeated, reseeded = (
        model.upscale(lr_image, 4, detail=detail, seed=seed, steps=30)
        for detail, seed in [(0.5, 1), (1, 1), (1, 1), (1, 2)]
    )
    assert np.array_equal(full, repeated) and not np.array_equal(full, reseeded)
    assert compute_psnr(half, estimate) > compute_psnr(full, estimate) + 3
    unclipped = model.upscale(lr_image.astype(float), 4, detail=1, steps=30, value_range=(0, 255))
    assert compute_psnr(resize(unclipped, (30, 30)), lr_image) >= 70


@pytest.mark.parametrize("scale", [2, 4, 10])
@pytest.mark.slow
def test_two_standard_deviations_cover_about_95_percent_of_errors(model, data, scale):
    # Coverage varies by ten percentage points between images, so the test needs many.
    hr_images = np.stack([read_rgb(file)[100:400, 100:400] for file in sorted((data / "valid").iterdir())])
    lr_image = resize(hr_images, (300 // scale, 300 // scale))
    error = np.abs(model.upscale(lr_image / 255, scale) - hr_images / 255)
    std = np.broadcast_to(model.uncertainty(lr_image, scale)[..., None], error.shape)
    # Errors are not Gaussian, so only the coverage at two standard deviations is specified.
    assert 0.90 < np.mean(error < 2 * std) < 0.98
    low, high = np.quantile(std, [0.25, 0.75])
    assert error[std > high].mean() > 3 * error[std < low].mean()


def test_training_fits_the_time_grid(model):
    omega = np.asarray(model.variables["sampler"]["omega"])
    assert np.isfinite(omega).all() and np.abs(omega).max() > 0.1
