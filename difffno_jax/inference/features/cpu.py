"""Computes features on a CPU, where compiling for an image's size would take longer than the image.

A layered encoder runs on packed segments of one length, and `Upscaler.features` on overlapping windows of
one size. Other encoders and global models use the padded tiles of `BucketedExtractor`.
"""

import itertools
import math
from typing import Any

import jax
import numpy as np

from difffno_jax.imaging.scales import Size
from difffno_jax.inference.features import segments
from difffno_jax.inference.features.bucketed import (
    BucketedExtractor,
    HostImages,
    HostScale,
    apply_features,
    precompute_constants,
)
from difffno_jax.inference.features.crops import crop_maps
from difffno_jax.inference.tiling.plan import Chunk, index_rectangle, split_into_chunks
from difffno_jax.inference.workers import map_in_parallel
from difffno_jax.models.encoders.layerwise import LayeredEncoder
from difffno_jax.models.registry import build
from difffno_jax.models.upscaler import Features, Upscaler, Variables

_DEFAULT_WINDOW_SIZE = 80, 128  # a 128x128 image is two windows, for two cores
_WINDOW_LENGTHS = (64, 128, 160)  # a larger window's buffers take page faults at every call
_MIN_LARGE_PIXELS = 512 * 512  # from here on, a better window size saves more time than its compilation takes
_THRESHOLD_ALLOCATION_BYTES = 31 * 2**20  # just below the limit of glibc's dynamic threshold


def _raise_malloc_thresholds() -> None:
    """Frees one large array, after which glibc keeps smaller freed buffers for reuse.

    Otherwise each call of a layer takes page faults. Unlike `mallopt`, this keeps the user's own settings.
    """
    np.empty(_THRESHOLD_ALLOCATION_BYTES, np.uint8)


class CpuExtractor(BucketedExtractor):
    """A `BucketedExtractor` that needs no compilation for a new image size."""

    def __init__(self, network: Upscaler, variables: Variables) -> None:
        super().__init__(network, variables)
        self._encoder = build(network.config.encoder, parent=None)
        self._is_global, self._reach = network.is_global, network.feature_reach
        self._constants_by_size: dict[Size, Any] = {}
        _raise_malloc_thresholds()

    def encode(self, y: HostImages, scale: HostScale) -> HostImages:
        if not isinstance(self._encoder, LayeredEncoder):
            return super().encode(y, scale)
        return segments.encode(
            self._encoder, self._variables["params"]["encoder"], y, self._network.clip_scale(scale)
        )

    def compute_features(
        self, y: HostImages, encoded: HostImages, scale: HostScale, spans: tuple[range, range]
    ) -> list[Features]:
        if self._is_global:
            return super().compute_features(y, encoded, scale, spans)
        size = self._choose_window_size(y, spans)
        if size not in self._constants_by_size:
            self._constants_by_size[size] = precompute_constants(self._network, *size, self._variables)
        windows = list(itertools.product(*map(self._split_axis, spans, y.shape[1:3], size, strict=True)))
        valid = np.ones((1, *y.shape[1:3], 1), bool)

        def compute_window(job: tuple[int, tuple[Chunk, ...]]) -> Features:
            index, (rows, columns) = job
            maps = crop_maps((y[index, None], encoded[index, None], valid), rows.computed, columns.computed)
            arguments = *maps, scale, self._constants_by_size[size]
            return jax.tree.map(np.asarray, apply_features(self._network, self._variables, *arguments))

        jobs, features = list(itertools.product(range(len(y)), windows)), {}
        for (index, window), output in zip(jobs, map_in_parallel(compute_window, jobs), strict=True):
            retained, computed = [axis.retained for axis in window], [axis.computed for axis in window]
            output = jax.tree.map(lambda x: x[index_rectangle(retained, computed)], output)  # noqa: B023
            if len(windows) == 1:
                features[index] = output
                continue
            if index not in features:
                features[index] = jax.tree.map(
                    lambda x: np.empty((1, *map(len, spans), x.shape[3]), x.dtype), output
                )
            for target, source in zip(jax.tree.leaves(features[index]), jax.tree.leaves(output), strict=True):
                target[index_rectangle(retained, spans)] = source
        return list(features.values())

    def _choose_window_size(self, y: HostImages, spans: tuple[range, range]) -> Size:
        """Returns the default for one small image, and otherwise the size that covers the fewest pixels."""
        is_small = len(y) == 1 and math.prod(y.shape[1:3]) < _MIN_LARGE_PIXELS
        min_length = 3 * sum(self._reach)  # of a window that does not hold the entire axis

        def choose_length(span: range, length: int, default: int) -> int:
            if is_small:
                return max(default, min_length)
            candidates = [size if size >= length else max(size, min_length) for size in _WINDOW_LENGTHS]
            return min(candidates, key=lambda size: size * len(self._split_axis(span, length, size)))

        height, width = map(choose_length, spans, y.shape[1:3], _DEFAULT_WINDOW_SIZE, strict=True)
        return height, width

    def _split_axis(self, span: range, length: int, window_length: int) -> list[Chunk]:
        return list(split_into_chunks(span, length, window_length, self._reach))
