"""Conversions between stored pixel values and floats in [0, 1]."""

from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float, Num
from numpy.typing import DTypeLike

_MAX_FLOAT16 = 65504.0


def get_max_value(dtype: DTypeLike) -> int:
    """Returns the pixel value of white: the largest value of an integer dtype, and 1 for floats."""
    dtype = np.dtype(dtype)
    return _get_integer_limits(dtype)[1] if dtype.kind in "iu" else 1


def normalize_pixels(pixels: Num[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Returns `pixels` in float32, divided by the pixel value of white."""
    return pixels.astype(np.float32) / np.float32(get_max_value(pixels.dtype))


def cast_pixels(values: Any, dtype: DTypeLike) -> Any:
    """Casts a NumPy or JAX array to `dtype`. Integers are rounded half up; they and float16 saturate."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        values = values + 0.5
        if dtype.kind == "i":  # the cast truncates toward zero
            values = values.__array_namespace__().floor(values)
        values = values.clip(*_get_clip_limits(dtype, values.dtype))
    elif dtype.type is np.float16:
        values = values.clip(-_MAX_FLOAT16, _MAX_FLOAT16)
    return values.astype(dtype)


@cache  # called about a dozen times for each training example
def _get_integer_limits(dtype: np.dtype) -> tuple[int, int]:
    limits = np.iinfo(dtype.name)
    return limits.min, limits.max


@cache
def _get_clip_limits(integer_dtype: np.dtype, float_dtype: np.dtype) -> tuple[float, float]:
    """Returns the limits of `integer_dtype`, rounded toward zero to `float_dtype`.

    A maximum with more bits than the float's significand would round up, and then wrap around in a cast.
    """
    min_value, max_value = _get_integer_limits(integer_dtype)
    excess_bits = max(max_value.bit_length() - np.finfo(float_dtype).nmant - 1, 0)
    return float(min_value), float(max_value >> excess_bits << excess_bits)
