"""`difffno upscale` on measurements, stacks and animations."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageSequence
from rasterio.transform import Affine

import difffno_jax
from difffno_jax import storage
from tests.support.image_files import write_with_gdal
from tests.support.pillow_files import read_pixels, write_constant_image, write_pixels


@pytest.fixture
def rgb_image(sample_image):
    return sample_image[100:124, 200:232]


def write_geotiff(path, pixels, **profile):
    """Writes HWC `pixels` with GDAL, as a scene of 10 m pixels."""
    transform = Affine(10, 0, 500_000, 0, -10, 4_000_000)
    write_with_gdal(path, pixels, crs="EPSG:32633", transform=transform, **profile)


def test_each_file_is_reported_as_photograph_or_measurement(run_upscale):
    write_constant_image("in/a.png")
    write_geotiff("in/b.tif", np.ones((6, 10, 3), np.uint8))
    np.save("in/c.npy", np.ones((6, 10), np.int16))
    assert run_upscale("in", "-o", "out").splitlines()[:3] == [
        "wrote out/a.png (20x12, photograph)",
        "wrote out/b.tif (20x12, measurement: georeferencing)",
        "wrote out/c.npy (20x12, measurement: int16 samples)",
    ]
    assert "measurement: --value-range" in run_upscale("in/a.png", "--value-range", "0", "99")


def test_float_measurement_is_not_clipped_and_downsamples_to_input(run_upscale, workdir, rgb_image):
    lr_image = rgb_image.astype(np.float32) / 100 - 0.3
    tifffile.imwrite("a.tif", lr_image, photometric="rgb")
    run_upscale("a.tif", model=workdir)
    sr_image = tifffile.imread("a-x2.tif")
    assert sr_image.dtype == np.float32 and sr_image.min() < -0.2 and sr_image.max() > 1.2
    np.testing.assert_allclose(difffno_jax.resize(sr_image, (24, 32)), lr_image, atol=1e-3)


def test_bands_option_keeps_colors_under_zero_alpha(run_upscale, workdir, rgb_image):
    for name, fourth_band in (("zero", 0), ("full", 255)):
        pixels = np.dstack([rgb_image, np.full((24, 32), 255, np.uint8)])
        pixels[:, :16, 3] = fourth_band
        write_pixels(f"in/{name}.png", pixels)
    run_upscale("in", "-o", "out", "--bands", model=workdir)
    assert np.array_equal(read_pixels("out/zero.png")[..., :3], read_pixels("out/full.png")[..., :3])


def test_value_range_is_given_for_each_band(run_upscale, workdir, model, rgb_image):
    lr_image = rgb_image[..., :2].astype(np.int16)
    tifffile.imwrite("a.tif", lr_image, photometric="minisblack", planarconfig="contig")
    run_upscale("a.tif", "--value-range", "-9", "300", "--value-range", "0", "999", model=workdir)
    expected = model.upscale(lr_image, 2, bands=True, value_range=[(-9, 300), (0, 999)])
    assert np.array_equal(tifffile.imread("a-x2.tif"), expected)


@pytest.mark.parametrize(
    "tag, arguments", [(-9999, []), (None, ["--nodata", "-9999"]), (5, ["--nodata", "-9999"])]
)
def test_nodata_is_kept_and_does_not_affect_valid_pixels(run_upscale, tag, arguments):
    lr_image = np.full((6, 10, 1), 300, np.int16)
    lr_image[:, :4] = -9999
    write_geotiff("a.tif", lr_image, nodata=tag)
    run_upscale("a.tif", *arguments)
    with rasterio.open("a-x2.tif") as dataset:
        assert dataset.nodata == -9999
        assert np.array_equal(dataset.read(1), lr_image[..., 0].repeat(2, axis=0).repeat(2, axis=1))


def test_uncertainty_map_is_georeferenced_and_in_data_units(run_upscale, workdir, rgb_image):
    for name, gain in (("a", 1), ("b", 50)):
        write_geotiff(f"{name}.tif", rgb_image.astype(np.float32) * gain + 273)
    run_upscale("a.tif", "b.tif", "-o", "out", "--uncertainty", model=workdir)
    with rasterio.open("a.tif") as scene, rasterio.open("out/a.uncertainty.tif") as uncertainty:
        assert (uncertainty.bounds, uncertainty.crs, uncertainty.shape) == (scene.bounds, scene.crs, (48, 64))
        std = uncertainty.read()
    with rasterio.open("out/b.uncertainty.tif") as uncertainty:
        np.testing.assert_allclose(uncertainty.read(), 50 * std, rtol=0.02)
    assert std.dtype == np.float32 and std.min() > 0


def test_region_at_fractional_scale_lies_on_grid_of_full_result(run_upscale, rgb_image):
    write_geotiff("a.tif", rgb_image)
    run_upscale("a.tif", "-o", "full.tif", size="--scale 2.25")
    run_upscale("a.tif", "-o", "region.tif", "--region", "5,3,9,7", size="--scale 2.25")
    with rasterio.open("full.tif") as full, rasterio.open("region.tif") as region:
        assert region.transform.almost_equals(full.transform @ Affine.translation(11, 7))
        assert np.array_equal(region.read(), full.read()[:, 7 : 7 + region.height, 11 : 11 + region.width])


def test_hyperstack_keeps_axes_and_has_one_value_range_for_each_channel(
    run_upscale, workdir, model, rgb_image
):
    z_stack = np.moveaxis(rgb_image, -1, 0).astype(np.uint16) * np.array([1, 2, 3], np.uint16)[:, None, None]
    hyperstack = np.stack([z_stack, z_stack * 80], axis=1)
    tifffile.imwrite("a.tif", hyperstack, imagej=True, metadata={"axes": "ZCYX"})
    assert "6 planes, measurement" in run_upscale("a.tif", model=workdir)
    with tifffile.TiffFile("a-x2.tif") as tiff:
        assert tiff.series[0].axes == "ZCYX"
        sr_hyperstack = tiff.asarray()
    for channel in range(2):
        expected = model.upscale(hyperstack[:, channel, ..., None], 2)[..., 0]
        np.testing.assert_allclose(sr_hyperstack[:, channel], expected, rtol=1e-3, atol=1)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_animation_keeps_frames_and_timing(run_upscale, suffix):
    first_frame, *other_frames = (Image.new("RGB", (10, 6), (value,) * 3) for value in (0, 120, 240))
    first_frame.save(
        f"a{suffix}", save_all=True, append_images=other_frames, duration=[50, 100, 200], lossless=True
    )
    assert "20x12, 3 planes, photograph" in run_upscale(f"a{suffix}")
    frames = [
        (frame.convert("L").getpixel((19, 11)), frame.info["duration"])
        for frame in ImageSequence.Iterator(Image.open(f"a-x2{suffix}"))
    ]
    assert frames == [(0, 50), (120, 100), (240, 200)]


def test_file_backed_result_equals_in_memory_result(run_upscale, monkeypatch, tmp_path, rgb_image):
    write_geotiff("a.tif", np.dstack([rgb_image, rgb_image]).astype(np.uint16))
    run_upscale("a.tif", "-o", "in_memory.tif")
    monkeypatch.setattr(storage, "MAX_IN_MEMORY_BYTES", 0)
    run_upscale("a.tif", "-o", "out/file_backed.tif")
    assert np.array_equal(tifffile.imread("out/file_backed.tif"), tifffile.imread("in_memory.tif"))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["file_backed.tif"]
