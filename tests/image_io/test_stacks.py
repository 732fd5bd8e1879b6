"""Stacks keep their axes and their calibration, and animations keep their timing."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from difffno_jax.errors import InputError
from difffno_jax.image_io.decoded_image import Animation, DecodedImage
from difffno_jax.image_io.reading import read_header, read_image, read_pixels
from difffno_jax.image_io.writing import write_image
from tests.support.image_files import make_samples, repeat_pixels, write_upscaled_copy

DURATIONS_MS = [40, 120, 70]


def repeat_along_axes(array, axes):
    return array.repeat(2, axes.index("Y")).repeat(4, axes.index("X"))


@pytest.mark.parametrize(
    "kind, axes, shape, options",
    [
        ("imagej", "TZCYX", (2, 3, 4, 5, 6), {}),
        ("imagej", "ZYX", (3, 5, 6), {"truncate": True, "byteorder": ">"}),
        ("imagej", "TYXS", (2, 5, 6, 3), {"photometric": "rgb"}),
        ("ome", "CZYX", (3, 2, 5, 6), {"compression": "zlib"}),
        ("ome", "TSYX", (2, 3, 5, 6), {"photometric": "rgb", "planarconfig": "separate"}),
        ("ome", "YXS", (5, 6, 3), {"photometric": "rgb"}),
        ("shaped", "TZYX", (2, 3, 5, 6), {}),
        ("shaped", "TZYX", (2, 1, 5, 6), {}),
        ("shaped", "ZYX", (3, 5, 6), {"volumetric": True, "tile": (2, 16, 16)}),
        ("generic", "IYX", (3, 5, 6), {}),
        ("generic", "IYXS", (2, 5, 6, 3), {"photometric": "rgb"}),
    ],
)
def test_tiff_stack_keeps_axes_and_plane_order(tmp_path, kind, axes, shape, options):
    array, path = make_samples(shape, "uint8" if "S" in axes else "uint16"), tmp_path / "a.tif"
    tifffile.imwrite(
        path, array, kind=kind, metadata={"axes": axes}, **{"photometric": "minisblack"} | options
    )
    output_path, notes = write_upscaled_copy(path)
    with tifffile.TiffFile(output_path) as tiff:
        (series,) = tiff.series
        assert (series.axes, series.kind.replace("uniform", "generic"), notes) == (axes, kind, [])
        np.testing.assert_array_equal(series.asarray(), repeat_along_axes(array, axes), strict=True)
    assert read_header(path).shape == read_image(path).pixels.shape


def test_imagej_calibration_is_scaled_and_other_fields_are_kept(tmp_path):
    lookup_tables = [make_samples((3, 256)), ~make_samples((3, 256))]
    metadata = {
        "axes": "ZCYX",
        "unit": "µm",
        "spacing": 1.5,
        "xorigin": 7,
        "LUTs": lookup_tables,
        "Info": "a",
    }
    array, path = make_samples((3, 2, 12, 16), "float32"), tmp_path / "a.tif"
    tifffile.imwrite(path, array, kind="imagej", resolution=(4, 5), metadata=metadata | {"ROI": b"Iout"})
    output_path, (note,) = write_upscaled_copy(path, region=(3, 5, 6, 8))
    with tifffile.TiffFile(output_path) as tiff:
        assert (tiff.pages[0].resolution, tiff.pages[0].resolutionunit) == ((16, 10), 1)
        expected = {"unit": "µm", "spacing": 1.5, "xorigin": 8, "yorigin": -6, "Info": "a"}
        assert {key: tiff.imagej_metadata[key] for key in expected} == expected
        np.testing.assert_array_equal(tiff.imagej_metadata["LUTs"], lookup_tables)
    assert "ROI" in note


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_imagej_lookup_table_is_kept_and_not_applied(tmp_path, dtype):
    array, colormap = make_samples((5, 6), dtype), make_samples((3, 256), "uint16")
    tifffile.imwrite(tmp_path / "a.tif", array, kind="imagej", colormap=colormap)
    with tifffile.TiffFile(write_upscaled_copy(tmp_path / "a.tif")[0]) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), repeat_along_axes(array, "YX"))
        np.testing.assert_array_equal(tiff.pages[0].colormap, colormap)


def test_ome_pixel_size_is_scaled_and_other_fields_are_kept(tmp_path):
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.4, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    metadata |= {"Channel": {"Name": ["DAPI", "α-tubulin"]}}
    metadata |= {"Plane": {"PositionX": [1.0, 1.0], "PositionXUnit": ["mm", "mm"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", make_samples((2, 12, 16), "uint16"), metadata=metadata)
    with tifffile.TiffFile(write_upscaled_copy(tmp_path / "a.ome.tif", region=(3, 5, 6, 8))[0]) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    expected = {"SizeX": 32, "SizeY": 12, "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2}
    assert {key: pixels[key] for key in expected} == expected
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "α-tubulin"]
    assert pixels["Plane"][1]["PositionX"] == pytest.approx(1.002)


def test_ome_file_with_several_images_and_pyramids_keeps_every_image(tmp_path):
    arrays = make_samples((2, 3, 32, 48), "uint16")
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for array in arrays:
            writer.write(array, photometric="minisblack", subifds=1, metadata={"axes": "ZYX"})
            writer.write(array[:, ::2, ::2], photometric="minisblack", subfiletype=1)
    with tifffile.TiffFile(write_upscaled_copy(tmp_path / "a.ome.tif")[0]) as tiff:
        actual = [series.asarray() for series in tiff.series]
    np.testing.assert_array_equal(actual, repeat_along_axes(arrays, "IZYX"))


def test_ome_thumbnail_image_is_removed_from_xml(tmp_path):
    array = make_samples((2, 32, 48), "uint16")
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(array[0, ::4, ::5])
        writer.write(array, metadata={"axes": "ZYX"})
    with tifffile.TiffFile(write_upscaled_copy(tmp_path / "a.ome.tif")[0]) as tiff:
        (series,) = tiff.series
        np.testing.assert_array_equal(series.asarray(), repeat_along_axes(array, "ZYX"))


def test_multi_file_ome_is_upscaled_file_by_file_into_consistent_set(tmp_path):
    array = make_samples((2, 5, 6), "uint16")
    planes = "".join(
        f'<TiffData FirstC="{i}" IFD="0"><UUID FileName="{i}.ome.tif">urn:uuid:{i}</UUID></TiffData>'
        for i in range(2)
    )
    sizes = 'SizeX="6" SizeY="5" SizeC="2" SizeZ="1" SizeT="1"'
    pixels = f'<Pixels DimensionOrder="XYCZT" Type="uint16" {sizes}>{planes}'
    (tmp_path / "output").mkdir()
    for index, plane in enumerate(array):
        xml = f'<OME UUID="urn:uuid:{index}"><Image>{pixels}</Pixels></Image></OME>'
        tifffile.imwrite(path := tmp_path / f"{index}.ome.tif", plane, description=xml, metadata=None)
        image = read_image(path)
        write_image(tmp_path / "output" / path.name, image.with_pixels(repeat_pixels(image.pixels)))
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "output/0.ome.tif"), repeat_along_axes(array, "CYX")
    )


def test_derived_map_of_rgb_ome_describes_one_float_channel(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", make_samples((2, 5, 6, 3)), metadata={"axes": "TYXS"})
    write_image(
        tmp_path / "map.tif",
        read_image(tmp_path / "a.ome.tif").create_derived_map(np.ones((2, 10, 12, 1), "f4")),
    )
    with tifffile.TiffFile(tmp_path / "map.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("ome", "TYX")
        assert 'Type="float"' in tiff.ome_metadata


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_with_different_compressions_form_one_stack_in_order(tmp_path, metadata):
    planes = make_samples((4, 5, 6, 1))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for plane, compression in zip(planes, ["zlib", None, None, "zlib"], strict=True):
            writer.write(plane[..., 0], compression=compression, metadata=metadata)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, planes)


def test_band_array_written_by_tifffile_defaults_is_read_as_bands(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels := make_samples((20, 24, 6), "uint16"))
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), pixels)
    output_path, _ = write_upscaled_copy(tmp_path / "a.tif")
    np.testing.assert_array_equal(tifffile.imread(output_path), repeat_pixels(pixels))


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 3, 3), (1, 5, 1), (5, 1, 1)])
def test_tiff_round_trip_keeps_degenerate_shape(tmp_path, shape):
    pixels, photometric = make_samples(shape), "rgb" if shape[2] == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric=photometric, metadata={"axes": "YXS"})
    write_image(tmp_path / "b.tif", read_image(tmp_path / "a.tif"))
    np.testing.assert_array_equal(read_image(tmp_path / "b.tif").pixels, pixels, strict=True)


def test_read_image_rejects_pages_of_different_sizes(tmp_path):
    Image.new("L", (8, 6)).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (6, 8))])
    with pytest.raises(InputError, match=r"got \(6, 8\) uint8 and \(8, 6\) uint8"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", ["imagej", "ome", "generic"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_read_image_rejects_truncated_stack(tmp_path, kind, compression):
    tifffile.imwrite(
        path := tmp_path / "a.tif", make_samples((6, 40, 40)), kind=kind, compression=compression
    )
    path.write_bytes(path.read_bytes()[:6000])
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


def test_read_pixels_rejects_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_samples((2, 5, 6)))
    with pytest.raises(InputError, match="expected one image, got 2 planes"):
        read_pixels(tmp_path / "a.tif")


@pytest.mark.parametrize(
    "axes, shape, dtype",
    [
        ("YX", (5, 6), ">i2"),
        ("YXC", (5, 6, 1), "f4"),
        ("YXC", (20, 24, 13), "f8"),
        ("YXC", (20, 20, 50), "u2"),
        ("ZYX", (5, 20, 24), "u1"),
        ("ZYXC", (2, 5, 6, 3), "f2"),
    ],
)
def test_npy_keeps_axes_and_dtype(tmp_path, axes, shape, dtype):
    array = make_samples(shape, np.dtype(dtype).newbyteorder("="))
    np.save(tmp_path / "a.npy", np.asfortranarray(array, dtype))
    output_path, notes = write_upscaled_copy(tmp_path / "a.npy", "output.npy")
    np.testing.assert_array_equal(np.load(output_path), repeat_along_axes(array, axes), strict=True)
    assert notes == []


@pytest.mark.parametrize("array", [np.zeros(4), np.zeros((4, 4), complex), np.full((4, 4), None)])
def test_read_image_rejects_npy_that_is_not_a_real_image(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=r"a\.npy"):
        read_image(tmp_path / "a.npy")


def make_frames():
    """Returns three RGBA frames of an opaque square that moves over a transparent background."""
    frames = np.zeros((3, 10, 12, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[2:6, 3 * index : 3 * index + 4] = (255, 100 * index, 0, 255)
    return frames


def read_animation_with_pillow(path):
    """Returns the frames with transparent pixels set to zero, the durations and the loop field."""
    frames, durations_ms = [], []
    with Image.open(path) as image:
        for frame in ImageSequence.Iterator(image):
            frames.append(np.asarray(frame.convert("RGBA")))
            durations_ms.append(frame.info["duration"])
        return np.array(frames) * (np.array(frames)[..., 3:] > 0), durations_ms, image.info.get("loop")


@pytest.mark.parametrize("loop", [0, 1, 3])
@pytest.mark.parametrize(
    "suffix, options", [(".gif", {"disposal": 2}), (".png", {}), (".webp", {"lossless": True})]
)
def test_animation_keeps_frames_durations_and_loop_count(tmp_path, suffix, options, loop):
    first, *others = map(Image.fromarray, make_frames())
    path = tmp_path / f"a{suffix}"
    first.save(path, save_all=True, append_images=others, duration=DURATIONS_MS, loop=loop, **options)
    output_path, notes = write_upscaled_copy(path, f"output{suffix}")
    frames, durations_ms, output_loop = read_animation_with_pillow(output_path)
    np.testing.assert_array_equal(frames, repeat_pixels(make_frames()))
    assert (durations_ms, output_loop, notes) == (DURATIONS_MS, loop, [])
    assert read_header(path).shape == (3, 10, 12, 4)


def test_gif_without_loop_extension_plays_once_in_every_format(tmp_path):
    first, *others = map(Image.fromarray, make_frames()[..., :3])
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=DURATIONS_MS)
    for name, expected_loop in [("output.gif", None), ("output.png", 1), ("output.webp", 1)]:
        output_path, _ = write_upscaled_copy(tmp_path / "a.gif", name)
        assert read_animation_with_pillow(output_path)[1:] == (DURATIONS_MS, expected_loop)


def test_apng_default_image_is_not_a_frame(tmp_path):
    frames = list(map(Image.fromarray, make_frames()))
    poster = Image.new("RGBA", (12, 10), "blue")
    poster.save(tmp_path / "a.png", save_all=True, append_images=frames, default_image=True, duration=50)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").pixels, make_frames())


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_apng_round_trip_keeps_16_bits_and_fractional_durations(tmp_path, channel_count):
    image = DecodedImage(
        make_samples((2, 5, 6, channel_count), "uint16"), animation=Animation((100 / 3, 2500), 2)
    )
    write_image(tmp_path / "a.png", image)
    result = read_image(tmp_path / "a.png")
    np.testing.assert_array_equal(result.pixels, image.pixels, strict=True)
    assert result.animation == (pytest.approx((100 / 3, 2500)), 2)


def test_avif_animation_keeps_durations(tmp_path):
    write_image(tmp_path / "a.avif", DecodedImage(make_frames(), animation=Animation(tuple(DURATIONS_MS), 0)))
    result = read_image(tmp_path / "a.avif")
    assert (result.pixels.shape, result.animation) == ((3, 10, 12, 4), (tuple(DURATIONS_MS), 0))
