"""Named lists of transforms: the evaluation degradations, and the training mixture of the blind model."""

import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator

from difffno_jax.config.transforms import (
    JPEG,
    AnyTransform,
    Blur,
    Branch,
    Graphics,
    Grayscale,
    Noise,
    OneOf,
    Resize,
    Sharpen,
    TransformConfig,
    WebP,
)
from difffno_jax.errors import InputError

EVALUATION_DEGRADATIONS = (
    "bicubic",
    "area",
    "nearest",
    "blur",
    "jpeg75",
    "jpeg40",
    "webp60",
    "noise10",
    "noise5-jpeg70",
)


def _make_mixture(*branches: tuple[Any, ...], probability: float | None = None) -> OneOf:
    """Returns a `OneOf` with a branch for each (weight, *transforms)."""
    return OneOf(
        branches=tuple(Branch(weight=branch[0], transforms=branch[1:]) for branch in branches),
        probability=probability,
    )


@cache
def _create_photo_mixture() -> tuple[TransformConfig, ...]:
    """Returns the degradations of the blind model. The outermost weights are percentages of the examples."""
    other_kernel = _make_mixture(
        (5, Resize(kernel="area")),
        (3, Resize(kernel="nearest")),
        (3, Resize(kernel="lanczos")),
        (1.5, Resize(kernel="aliased_linear")),
        (1.5, Resize(kernel="aliased_cubic")),
    )
    blur = _make_mixture(
        (5.5, Resize(blur=(0.45, 0.75))),
        (2.5, Resize(blur=(0.3, 1.2), anisotropy=0.3)),
        (1, Resize(kernel="gaussian", blur=(0.4, 0.9), anisotropy=0.1)),
        (1, Blur(sigma=(0.4, 0.8), anisotropy=0.1)),
    )
    any_kernel = _make_mixture(
        (50, Resize()),
        (15, Resize(kernel="lanczos")),
        (12, Resize(kernel="area")),
        (8, Resize(kernel="triangle")),
        (10, Resize(kernel="gaussian", blur=(0.35, 0.9), anisotropy=0.2)),
        (4, Resize(kernel="aliased_linear")),
        (1, Resize(kernel="nearest")),
    )
    sensor_noise = _make_mixture(
        (5, Noise()),
        (2, Noise(gray_fraction=(0.5, 1), shot_fraction=(0, 1))),
        (3, Noise(std=(1, 10), gray_fraction=(0, 1), correlation=(0.3, 0.9), shot_fraction=(0, 1))),
    )
    compression = _make_mixture((5, JPEG(subsampling=0.8)), (1, WebP()))
    common = (
        any_kernel,
        Sharpen(probability=0.1),
        _make_mixture((65, compression), (22, sensor_noise, compression), (13, sensor_noise)),
    )
    severe_noise = _make_mixture(
        (2, Noise(std=(10, 35), gray_fraction=(0, 0.6), shot_fraction=(0, 1))),
        (1, Noise(std=(6, 22), gray_fraction=(0, 1), correlation=(0.4, 1), shot_fraction=(0, 1))),
        (2, Noise(std=(2, 10), correlation=(1, 3)), Noise(std=(2, 14), gray_fraction=(0.5, 1))),
    )
    severe_kernel = _make_mixture((1, any_kernel), (1, Resize(blur=(0.5, 2), anisotropy=0.3)))
    severe = _make_mixture(
        (3, severe_kernel, severe_noise, JPEG(quality=(30, 95), subsampling=0.8, probability=0.6)),
        (2, severe_kernel, Noise(probability=0.3), JPEG(quality=(10, 40))),
        (
            3,
            Resize(blur=(0, 0.8), size_factor=(0.6, 1.6)),
            Sharpen(probability=0.2),
            _make_mixture((1, sensor_noise), probability=0.5),
            JPEG(quality=(20, 85)),
            Resize(),
            _make_mixture((1, compression), probability=0.8),
        ),
    )
    graphics = _make_mixture(
        (8, Graphics(style="interface")),
        (3, Graphics(style="line_art")),
        (4, Graphics(style="aliased_line_art")),
        (5, Graphics(style="pixel_art")),
    )
    return (
        Grayscale(probability=0.05),
        _make_mixture(
            (27,),
            (11, other_kernel),
            (4, blur),
            (45, *common),
            (8, severe),
            (5, graphics, _make_mixture((1, compression), probability=1 / 3)),
        ),
    )


# Each key is a regular expression, whose groups are the arguments.
_PRESETS: dict[str, Callable[..., tuple[TransformConfig, ...]]] = {
    "photo": _create_photo_mixture,
    "bicubic": tuple,
    "(area|nearest|lanczos)": lambda kernel: (Resize(kernel=kernel),),
    "blur": lambda: (Resize(blur=(0.6, 0.6)),),
    r"jpeg(\d+)": lambda quality: (JPEG(quality=(int(quality), int(quality)), random_offset=False),),
    r"webp(\d+)": lambda quality: (WebP(quality=(int(quality), int(quality)), random_offset=False),),
    r"noise(\d+(?:\.\d+)?)": lambda std: (Noise(std=(float(std), float(std))),),
}


def get_preset(name: str) -> tuple[TransformConfig, ...]:
    """Returns the transforms of a preset, or of several joined with "-", such as "noise5-jpeg70"."""
    transforms: list[TransformConfig] = []
    for part in name.split("-"):
        for pattern, create in _PRESETS.items():
            if match := re.fullmatch(pattern, part):
                transforms += create(*match.groups())
                break
        else:
            raise InputError(
                f"unknown degradation {part!r}. Expected bicubic, area, nearest, lanczos, blur, jpegQ, webpQ,"
                " noiseN or photo, or several joined with '-', as in noise5-jpeg70."
            )
    return tuple(transforms)


def _expand_presets(value: Any) -> Any:
    """Replaces a preset's name, alone or in a list, with its transforms. Other values pass through."""
    if isinstance(value, str):
        return get_preset(value)
    if isinstance(value, list | tuple):
        return [each for item in value for each in (get_preset(item) if isinstance(item, str) else [item])]
    return value


Transforms = Annotated[tuple[AnyTransform, ...], BeforeValidator(_expand_presets)]
