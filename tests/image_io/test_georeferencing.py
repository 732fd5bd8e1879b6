"""GDAL must place an upscaled copy on the same ground as its input."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine, RPCTransformer

from difffno_jax.image_io.reading import read_image, read_pixels
from difffno_jax.image_io.writing import write_image
from tests.support.image_files import (
    create_with_gdal,
    make_samples,
    open_with_gdal,
    repeat_pixels,
    write_upscaled_copy,
    write_with_gdal,
)

PIXELS = make_samples((12, 16, 3))
NORTH_UP = Affine(10, 0, 500_000, 0, -20, 4_000_000)
REGION = (3, 5, 6, 8)
REGION_TO_INPUT = Affine.translation(5, 3) @ Affine.scale(1 / 4, 1 / 2)
CUSTOM_CRS = "+proj=laea +lat_0=51 +lon_0=9 +ellps=GRS80 +units=m"


@pytest.mark.parametrize("raster_type", ["Area", "Point"])
@pytest.mark.parametrize("crs", ["EPSG:32632", CUSTOM_CRS])
@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP @ Affine.rotation(30)])
def test_upscaled_geotiff_has_same_bounds_and_crs(tmp_path, transform, crs, raster_type):
    path = tmp_path / "a.tif"
    with create_with_gdal(path, PIXELS, transform=transform, crs=crs) as dataset:
        dataset.update_tags(AREA_OR_POINT=raster_type)
    assert read_image(path).measurement_reason == "georeferencing"
    with open_with_gdal(path) as source, open_with_gdal(write_upscaled_copy(path)[0]) as output:
        assert output.bounds == pytest.approx(source.bounds, abs=1e-6)
        assert (output.crs, output.shape, output.tags()["AREA_OR_POINT"]) == (
            source.crs,
            (24, 64),
            raster_type,
        )
    with open_with_gdal(write_upscaled_copy(path, region=REGION)[0]) as output:
        assert output.transform.almost_equals(transform @ REGION_TO_INPUT)


def test_tie_point_away_from_origin_keeps_bounds(tmp_path):
    geotiff_tags = [(33550, 12, 3, (10, 20, 0)), (33922, 12, 6, (4, 7, 0, 5000, 8000, 0))]
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS, extratags=geotiff_tags)
    with open_with_gdal(path) as source, open_with_gdal(write_upscaled_copy(path)[0]) as output:
        assert output.bounds == pytest.approx(source.bounds) and source.bounds.left == 4960


@pytest.mark.parametrize("raster_type", ["Area", "Point"])
def test_ground_control_points_follow_region(tmp_path, raster_type):
    points = [
        GroundControlPoint(row, column, 9 + column, 50 - row) for row, column in [(0, 0), (12, 1), (5, 16)]
    ]
    with create_with_gdal(path := tmp_path / "a.tif", PIXELS, gcps=points, crs="EPSG:4326") as dataset:
        dataset.update_tags(AREA_OR_POINT=raster_type)
    with (
        open_with_gdal(path) as source,
        open_with_gdal(write_upscaled_copy(path, region=REGION)[0]) as output,
    ):
        for actual, expected in zip(output.gcps[0], source.gcps[0], strict=True):
            assert REGION_TO_INPUT @ (actual.col, actual.row) == pytest.approx((expected.col, expected.row))
            assert (actual.x, actual.y) == (expected.x, expected.y)


def test_rational_polynomials_project_to_same_image_position(tmp_path):
    constant, longitude, latitude = np.eye(20)[:3].tolist()
    rpcs = RPC(0, 500, 50, 0.1, constant, latitude, 6, 7, 9, 0.1, constant, longitude, 8, 9)
    path = write_with_gdal(tmp_path / "a.tif", PIXELS, rpcs=rpcs)
    with (
        open_with_gdal(write_upscaled_copy(path, region=REGION)[0]) as output,
        RPCTransformer(rpcs) as before,
        RPCTransformer(output.rpcs) as after,
    ):
        expected, actual = (model.rowcol(9.03, 49.98, 0, op=float)[::-1] for model in (before, after))
    assert REGION_TO_INPUT @ actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "dtype, nodata",
    [("int16", -9999), ("float32", np.nan), ("float32", float(np.finfo("f4").min)), ("uint8", 0)],
)
def test_nodata_and_band_metadata_are_kept_without_statistics(tmp_path, dtype, nodata):
    pixels = np.ones((4, 6, 2), dtype)
    pixels[1, 2, 0] = nodata
    with create_with_gdal(path := tmp_path / "a.tif", pixels, nodata=nodata) as dataset:
        dataset.descriptions, dataset.units, dataset.scales = ("red", "près"), ("K", "°C"), (0.5, 2)
        dataset.update_tags(1, STATISTICS_MEAN="1", WAVELENGTH="665")
    assert np.argwhere(read_pixels(path).mask).tolist() == [[1, 2, 0]]
    with open_with_gdal(write_upscaled_copy(path)[0]) as output:
        np.testing.assert_equal(output.nodata, nodata)
        assert (output.descriptions, output.units, output.scales) == (("red", "près"), ("K", "°C"), (0.5, 2))
        assert output.tags(1) == {"WAVELENGTH": "665"}


def test_internal_mask_is_read_and_follows_region(tmp_path):
    is_valid = make_samples((12, 16, 1)) > 100
    with create_with_gdal(path := tmp_path / "a.tif", PIXELS, transform=NORTH_UP) as dataset:
        dataset.write_mask(is_valid[..., 0])
    np.testing.assert_array_equal(read_image(path).get_plane(()).mask, ~is_valid.repeat(3, axis=2))
    output_path, notes = write_upscaled_copy(path, region=REGION)
    with open_with_gdal(output_path) as output:
        np.testing.assert_array_equal(output.dataset_mask() > 0, repeat_pixels(is_valid[3:9, 5:13])[..., 0])
    assert notes == []


def test_alpha_after_several_bands_masks_them(tmp_path):
    pixels = np.ones((4, 6, 5), np.uint8)
    pixels[1, 2, 4] = 0
    tifffile.imwrite(
        tmp_path / "a.tif", pixels, photometric="rgb", planarconfig="contig", extrasamples=(0, 2)
    )
    assert np.argwhere(read_pixels(tmp_path / "a.tif").mask.all(axis=2)).tolist() == [[1, 2]]


def test_derived_map_keeps_georeferencing_but_not_value_metadata(tmp_path):
    with create_with_gdal(path := tmp_path / "a.tif", PIXELS, transform=NORTH_UP, nodata=0) as dataset:
        dataset.scales = (2, 2, 2)
    write_image(tmp_path / "map.tif", read_image(path).create_derived_map(np.ones((24, 64, 1), np.float32)))
    with open_with_gdal(path) as source, open_with_gdal(tmp_path / "map.tif") as output:
        assert (output.bounds, output.scales, np.isnan(output.nodata)) == (source.bounds, (1,), True)


def test_png_output_names_lost_georeferencing(tmp_path):
    path = write_with_gdal(tmp_path / "a.tif", PIXELS, transform=NORTH_UP, nodata=0)
    _, notes = write_upscaled_copy(path, "a.png")
    assert notes == ["PNG cannot hold the georeferencing", "PNG cannot hold the nodata value 0"]


@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP @ Affine.rotation(30)])
@pytest.mark.parametrize("sidecar_name", ["a.wld", "a.png.aux.xml"])
def test_sidecar_transform_is_written_into_tiff_and_sidecar_is_named(tmp_path, transform, sidecar_name):
    options = {"dtype": "uint8", "transform": transform, "worldfile": sidecar_name == "a.wld"}
    with open_with_gdal(path := tmp_path / "a.png", "w", "PNG", 16, 12, 3, **options) as dataset:
        dataset.write(np.moveaxis(PIXELS, -1, 0))
    if sidecar_name == "a.wld":
        (tmp_path / "a.png.aux.xml").unlink(missing_ok=True)
    output_path, (note,) = write_upscaled_copy(path, region=REGION)
    with open_with_gdal(output_path) as output:
        assert output.transform.almost_equals(transform @ REGION_TO_INPUT)
    assert sidecar_name in note and read_image(path).measurement_reason == "georeferencing"


@pytest.mark.parametrize("name", ["a.pgw", "a.png.aux.xml", "a.prj", "a.xmp"])
def test_sidecar_without_transform_is_named_in_note(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / name).touch()
    (note,) = write_upscaled_copy(tmp_path / "a.png")[1]
    assert name in note and not read_image(tmp_path / "a.png").is_measurement
