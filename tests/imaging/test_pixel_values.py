import numpy as np
import pytest

from difffno_jax.imaging.pixel_values import cast_pixels


@pytest.mark.parametrize("float_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_cast_pixels_saturates_without_wrapping_around(dtype, float_dtype):
    limits = np.iinfo(dtype)
    lowest, half, highest = cast_pixels(np.array([-1e30, 2.5, 1e30], float_dtype), dtype).tolist()
    assert (lowest, half) == (limits.min, 3)
    assert highest == pytest.approx(limits.max, rel=float(np.finfo(float_dtype).eps))


def test_cast_pixels_keeps_float16_finite():
    assert cast_pixels(np.float32([-7e4, 0.5, 7e4]), np.float16).tolist() == [-65504, 0.5, 65504]


@pytest.mark.parametrize("dtype", ["<f2", ">f2"])
def test_float16_saturates_in_either_byte_order(dtype):
    np.testing.assert_array_equal(cast_pixels(np.float32([-1e6, 1e6]), dtype), [-65504, 65504])
