"""Properties and scores of the default model, `photo`. docs/results.md reports the same scores."""

import io

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw
from scipy.ndimage import binary_dilation, laplace

from difffno_jax import evaluate, load, resize
from difffno_jax.config_files import read_config
from difffno_jax.diffusion.sampler import Sampler
from difffno_jax.evaluation.methods import resize_lanczos
from difffno_jax.imaging.metrics import psnr
from difffno_jax.inference.engine import Engine
from difffno_jax.inference.loading import get_released_path
from difffno_jax.inference.request import Normalization, RenderRequest
from difffno_jax.inference.weights import load_weights
from tests.support.rendering import render_reference
from tests.support.scores import compute_psnr

GAINS_OVER_LANCZOS = {
    "bicubic": 1.74,
    "area": 1.13,
    "nearest": 0.55,
    "blur": 2.48,
    "jpeg75": 0.78,
    "jpeg40": 0.65,
    "webp60": 0.85,
    "noise10": 1.36,
    "noise5-jpeg70": 0.80,
}


@pytest.fixture(scope="module")
def photo_model():
    return load()


@pytest.fixture(scope="module")
def hr_image():
    return skimage.data.coffee()[100:228, 200:328]


@pytest.fixture(scope="module")
def jpeg_image(hr_image):
    """`hr_image` at half its size, compressed at quality 40."""
    Image.fromarray(resize(hr_image, (64, 64))).save(buffer := io.BytesIO(), "JPEG", quality=40)
    return np.asarray(Image.open(buffer))


def test_default_model_is_the_finished_run_of_the_photo_recipe(photo_model):
    config, _, history = load_weights(get_released_path("photo"))
    recipe = read_config("released/photo")
    assert photo_model.config == config and history["finished"] and history["commit"].isalnum()
    assert [stage["name"] for stage in history["stages"]] == list(recipe.stages)
    expected = recipe.final_stage
    assert config.train == expected.train and config.data.transforms == expected.data.transforms


@pytest.mark.slow
@pytest.mark.parametrize("degradation", GAINS_OVER_LANCZOS)
def test_gain_and_coverage_on_the_validation_set_are_the_documented_ones(photo_model, data, degradation):
    rows = evaluate(
        photo_model,
        data / "valid",
        [2, 4],
        degradation=degradation,
        baseline="lanczos",
        max_side=256,
        coverage=True,
    )
    rows = [row for row in rows if row["method"] != "lanczos"]
    assert np.mean([row["gain"] for row in rows]) == pytest.approx(GAINS_OVER_LANCZOS[degradation], abs=0.01)
    assert min(row["coverage"] for row in rows) >= 0.9


@pytest.mark.slow
def test_texture_scores_are_the_documented_ones(photo_model, data):
    options = {"degradation": "jpeg75", "max_side": 256, "lpips": True, "dists": True, "detail": 1}
    _, row = evaluate(photo_model, data / "valid", [4], **options)
    assert row["psnr"] == pytest.approx(25.59, abs=0.01)
    assert (row["lpips"], row["dists"]) == pytest.approx((0.4348, 0.2381), abs=5e-4)


def test_psnr_on_a_compressed_image_is_unchanged_and_above_lanczos(photo_model, hr_image, jpeg_image):
    actual = compute_psnr(photo_model.upscale(jpeg_image, 2), hr_image)
    assert actual == pytest.approx(30.14, abs=0.01)
    assert actual > compute_psnr(resize_lanczos(jpeg_image, (128, 128)), hr_image) + 0.5


def test_denoise_zero_downsamples_back_to_the_input(photo_model, jpeg_image):
    lr_image = 0.25 + jpeg_image / 510  # far from 0 and 1, so that nothing is clipped
    consistent, denoised = (
        psnr(resize(photo_model.upscale(lr_image, 4, denoise=denoise), (64, 64)), lr_image)
        for denoise in (0, 1)
    )
    assert consistent > 80 and denoised < 50


def test_noise_left_in_a_flat_region_is_the_documented_one(photo_model):
    noisy = np.random.default_rng(0).normal(128, 10, (48, 48, 3)).round().astype(np.uint8)
    assert photo_model.upscale(noisy, 4)[16:-16, 16:-16].std() == pytest.approx(1.94, abs=0.05)


def test_clean_photograph_keeps_more_fine_texture_than_with_lanczos(photo_model):
    lr_image = resize(skimage.data.chelsea()[40:168, 200:328], (64, 64))  # fur
    actual, lanczos = (
        laplace(image[..., 1].astype(float)).std()
        for image in (photo_model.upscale(lr_image, 2), resize_lanczos(lr_image, (128, 128)))
    )
    assert actual > lanczos


@pytest.mark.parametrize("detail", [0, 1])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_flat_image_stays_exactly_flat(photo_model, dtype, detail):
    color = (np.array([0.2, 0.5, 0.9]) * np.iinfo(dtype).max).astype(dtype)
    sr_image = photo_model.upscale(np.tile(color, (30, 30, 1)), 4, detail=detail, measurement=False)
    assert (sr_image == color).all()


@pytest.mark.parametrize("detail", [0, 1])
def test_flat_region_beside_an_edge_stays_exactly_flat(photo_model, detail):
    chart = np.full((30, 30, 3), 128, np.uint8)
    chart[20:] = 230
    assert (photo_model.upscale(chart, 4, detail=detail)[:56] == 128).all()


def test_dither_keeps_its_hues(photo_model):
    red, blue = np.uint8([200, 60, 60]), np.uint8([90, 160, 220])
    is_red = np.indices((32, 32)).sum(axis=0)[..., None] % 2
    colors = photo_model.upscale(np.where(is_red, red, blue), 4)[16:-16, 16:-16].reshape(-1, 3) - blue.astype(
        float
    )
    direction = (red - blue.astype(float)) / np.linalg.norm(red - blue.astype(float))
    distances = np.linalg.norm(np.cross(colors, direction), axis=-1)  # from the line through both colors
    assert distances.max() < 25


def test_aliased_diagonal_gets_no_dots(photo_model):
    drawing = Image.new("RGB", (40, 40), "white")
    ImageDraw.Draw(drawing).line((10, 6, 27, 33), fill="black")
    is_line = np.asarray(drawing)[..., 0].repeat(4, axis=0).repeat(4, axis=1) == 0
    background = photo_model.upscale(np.asarray(drawing), 4)[~binary_dilation(is_line, iterations=4)]
    assert background.min() >= 240


@pytest.mark.parametrize("gray", [128, 200])
def test_one_pixel_gray_border_stays_gray(photo_model, gray):
    screenshot = Image.new("RGB", (40, 40), "white")
    ImageDraw.Draw(screenshot).rectangle((8, 8, 31, 31), outline=(gray,) * 3)
    assert abs(int(photo_model.upscale(np.asarray(screenshot), 4)[:, 60:100].min()) - gray) <= 25


def test_texture_takes_two_evaluations_scales_with_detail_and_is_not_periodic(photo_model, jpeg_image):
    assert photo_model.resolve_sampler(0.5, None, None).evaluation_count == 2
    lr_image = 0.25 + jpeg_image / 510
    mean, half, full = (photo_model.upscale(lr_image, 4, denoise=1, detail=detail) for detail in (0, 0.5, 1))
    texture = full - mean
    np.testing.assert_allclose(half - mean, texture / 2, atol=1e-4)
    periodic_component = texture.reshape(64, 4, 64, 4, 3).mean(axis=(0, 2))
    assert texture.std() > 1 / 255 and periodic_component.std() < 0.15 * texture.std()


@pytest.mark.slow
@pytest.mark.parametrize(("is_fused", "tile"), [(False, None), (False, 24), (True, None)])
def test_sample_of_each_schedule_equals_that_of_the_full_grid(photo_model, jpeg_image, is_fused, tile):
    y = jpeg_image[None, :61, :45] / np.float32(255)
    request = RenderRequest((183, 135), consistency=0.0, sampler=Sampler("ddim", 2), detail=1.0, tile=tile)
    engine = Engine(photo_model.network, photo_model.variables, is_fused=is_fused)
    actual = engine.render(y, request, Normalization(0, 1, clip=False))
    np.testing.assert_allclose(actual, render_reference(photo_model, y, request), atol=0.25 / 255)
