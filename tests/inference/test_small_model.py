"""Properties and scores of the released model `small`. docs/results.md reports the same scores."""

import json

import numpy as np
import pytest
import skimage.data
from jax.flatten_util import ravel_pytree
from PIL import Image

from difffno_jax import InputError, evaluate, load, resize
from difffno_jax.cli.main import main
from difffno_jax.config_files import read_config
from difffno_jax.imaging.metrics import psnr
from difffno_jax.inference.loading import get_released_path
from difffno_jax.inference.weights import load_weights
from tests.support.scores import compute_psnr


@pytest.fixture(scope="module")
def small_model():
    return load("small")


@pytest.fixture(scope="module")
def hr_image():
    return skimage.data.coffee()[100:220, 200:320]


def test_small_is_within_its_size_limits_and_records_its_provenance(small_model):
    estimator = {name: group for name, group in small_model.params.items() if name != "score"}
    assert get_released_path("small").stat().st_size < 4e6 and ravel_pytree(estimator)[0].size <= 400_000
    assert small_model.config.model == read_config("released/small").final_stage.model
    history = load_weights(get_released_path("small")).history
    assert history["finished"] and history["commit"].isalnum()
    assert history["command"].startswith("train.py --config configs/released/")


def test_small_psnr_on_a_sample_image_is_unchanged(small_model, hr_image):
    actual = [
        compute_psnr(small_model.upscale(resize(hr_image, (size, size)), size=(120, 120)), hr_image)
        for size in (60, 30)
    ]
    np.testing.assert_allclose(actual, [37.12, 32.43], atol=0.01)


def test_small_psnr_on_set5_is_the_documented_one(small_model, data):
    _, row = evaluate(small_model, data / "benchmarks/Set5", [4])
    assert row["psnr"] == pytest.approx(31.67, abs=0.01)


def test_psnr_equals_the_estimates_at_detail_zero_and_decreases_with_detail(small_model, hr_image):
    lr_image = resize(hr_image, (30, 30)) / 255
    one_pass = psnr(small_model.upscale(lr_image, 4), hr_image / 255)
    zero, half, full = (
        psnr(small_model.upscale(lr_image, 4, detail=detail, steps=4), hr_image / 255)
        for detail in (0, 0.5, 1)
    )
    assert abs(zero - one_pass) < 0.1 and zero > half > full


@pytest.mark.parametrize("detail", [0.5, 1])
def test_sampler_adds_no_noise_to_a_flat_image(small_model, detail):
    assert (small_model.upscale(np.full((30, 30, 3), 0.5), 4, detail=detail) - 0.5).std() < 1 / 255


@pytest.mark.parametrize("detail", [0.5, 1])
def test_sampler_adds_no_noise_to_a_flat_region_near_an_edge(small_model, detail):
    chart = np.full((30, 30, 3), 0.5)
    chart[20:] = 0.9
    flat = small_model.upscale(chart, 4, detail=detail)[:64] - 0.5
    assert flat.std() < 0.5 / 255 and np.abs(flat).max() < 2 / 255


def test_sampled_texture_has_no_periodic_artifact(small_model, hr_image):
    lr_image = resize(hr_image, (30, 30)) / 255
    texture = small_model.upscale(lr_image, 4, detail=0.5) - small_model.upscale(lr_image, 4)
    periodic_component = texture.reshape(30, 4, 30, 4, 3).mean(axis=(0, 2))
    assert texture.std() > 1 / 255 and periodic_component.std() < 0.15 * texture.std()


def test_commands_use_the_default_models_without_a_model_option(small_model, hr_image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    Image.fromarray(hr_image).save("in/cup.png")
    assert main(["upscale", "in/cup.png", "-o", "upscaled.png", "--scale", "2"]) == 0
    np.testing.assert_array_equal(Image.open("upscaled.png"), load().upscale(hr_image, 2))
    assert main(["evaluate", "--data", "in", "--scales", "4", "--json", "scores.json"]) == 0
    assert json.loads((tmp_path / "scores.json").read_text())["results"][1]["model"] == "small"


def test_local_weights_take_precedence_over_a_released_name_but_not_over_the_default(
    small_model, model, tiny_config_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert load("small").config == small_model.config
    model.save("small/model.safetensors")
    assert load("small").config == model.config and load().config != model.config
    with pytest.raises(InputError, match="also name the weights"):
        load(config=tiny_config_file)
