"""The CPU's schedule: a tile is encoded, and then rendered in chunks of a fixed size.

The chunks run on parallel threads, and small images are processed in groups. The consistency step takes two
passes: the first renders each chunk and subtracts its downsampling from the input, and the second adds the
upsampled residual. Accelerators use this schedule when even a small tile's output exceeds their memory.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from difffno_jax.imaging.grid import Grid
from difffno_jax.inference.conversion import PixelConverter
from difffno_jax.inference.features.bucketed import BucketedExtractor, HostImages
from difffno_jax.inference.features.cpu import CpuExtractor
from difffno_jax.inference.features.crops import crop_maps
from difffno_jax.inference.request import RenderedChunk, RenderRequest
from difffno_jax.inference.tiling.chunk_functions import downsample_chunk, finish_chunk, get_network_functions
from difffno_jax.inference.tiling.chunk_geometry import (
    ChunkAxis,
    crop_window,
    get_chunk_axes,
    get_min_scale,
    get_sampler_chunk_axes,
)
from difffno_jax.inference.tiling.chunked_sampling import sample_tile
from difffno_jax.inference.tiling.outputs import require_finite
from difffno_jax.inference.tiling.plan import (
    MAX_TILE_SIZE,
    AxisPlan,
    Rectangle,
    Tile,
    TileAxis,
    index_rectangle,
    intersect_rectangles,
    is_texture_upsampled,
    resolve_tile_size,
    shift_rectangle,
)
from difffno_jax.inference.workers import map_in_parallel
from difffno_jax.models.upscaler import Upscaler, Variables

_MAX_ONE_PASS_TILE_SIZE = 1016  # the widest that needs no longer segments in the CPU's encoder
_GROUP_PIXELS = 256 * 256  # input pixels of the images that are processed together
_GROUP_SAMPLED_PIXELS = 1024 * 1024  # the same bound on their samples
_MAX_RETAINED_PIXELS = 32_000_000  # between the two passes; further chunks are rendered twice


class _ChunkJob(NamedTuple):
    image_index: int  # within the group
    rows: ChunkAxis
    columns: ChunkAxis


class ChunkedRenderer:
    """Renders with many small compiled calls, whose shapes do not depend on the image's size."""

    def __init__(self, network: Upscaler, variables: Variables, device: Any) -> None:
        self.network, self.variables, self.device = network, jax.device_put(variables, device), device
        self.functions = get_network_functions(network)
        extractor_class = CpuExtractor if device.platform == "cpu" else BucketedExtractor
        self.extractor = extractor_class(network, self.variables)

    def iterate_chunks(
        self, converter: PixelConverter, image_count: int, request: RenderRequest, plans: Sequence[AxisPlan]
    ) -> Iterator[RenderedChunk]:
        """Yields the output of every chunk of every tile of every image."""
        tile_size = resolve_tile_size(plans, request.tile)
        max_size = MAX_TILE_SIZE if request.sampler or plans[0].is_global else _MAX_ONE_PASS_TILE_SIZE
        tiles = [plan.split_into_tiles(tile_size, max_size) for plan in plans]
        group_size = _GROUP_PIXELS // math.prod(len(axis[0].encoded) for axis in tiles)
        if request.sampler:
            sampled_pixels = math.prod(len(axis[0].textured) for axis in tiles)
            group_size = min(group_size, _GROUP_SAMPLED_PIXELS // sampled_pixels)
        for images in itertools.batched(range(image_count), max(group_size, 1), strict=False):
            for tile in itertools.product(*tiles):
                yield from _TileRenderer(self, converter, images, request, plans, tile).iterate_chunks()


class _TileRenderer:
    """One tile of a group of consecutive images. The constructor computes its features and its samples."""

    def __init__(
        self,
        renderer: ChunkedRenderer,
        converter: PixelConverter,
        images: Sequence[int],
        request: RenderRequest,
        plans: Sequence[AxisPlan],
        tile_axes: Sequence[TileAxis],
    ) -> None:
        self._renderer, self._converter, self._images, self._request = renderer, converter, images, request
        tile: Tile = Tile(*zip(*tile_axes, strict=True))
        self._tile = tile
        axes, min_scale = list(zip(plans, tile_axes, strict=True)), get_min_scale(plans)
        is_upsampled = is_texture_upsampled(plans)
        self._is_sampled = request.sampler is not None and not is_upsampled  # on the output grid
        self._chunk_axes = [get_chunk_axes(*axis, min_scale, is_upsampled, renderer.device) for axis in axes]

        group = slice(images[0], images[-1] + 1)
        pixels = converter.read_pixels(group, *tile.encoded)
        self._y = converter.get_device_conversion(group).to_network(pixels, renderer.network.config.channels)
        scale = np.float32([[plan.output_length / plan.input_length for plan in plans]])
        spans = shift_rectangle(tile.interpolated, tile.encoded)
        extractor = renderer.extractor
        self._features = extractor.compute_features(self._y, extractor.encode(self._y, scale), scale, spans)
        if request.sampler:
            solves = [
                get_sampler_chunk_axes(*axis, min_scale, request.tile == 0, renderer.device) for axis in axes
            ]
            self._samples = [
                sample_tile(
                    renderer.functions, renderer.variables, features, tile, solves, request, is_upsampled
                )
                for features in self._features
            ]

    def iterate_chunks(self) -> Iterator[RenderedChunk]:
        """Yields the output of every chunk that the tile writes."""
        jobs = list(
            itertools.starmap(_ChunkJob, itertools.product(range(len(self._images)), *self._chunk_axes))
        )
        residual, retained = self._compute_residual(jobs) if self._request.has_consistency else (None, {})
        dtype = self._converter.device_output_dtype
        conversions = [self._converter.get_device_conversion([image]) for image in self._images]

        def get_written(job: _ChunkJob) -> Rectangle:
            return intersect_rectangles((job.rows.outputs, job.columns.outputs), self._tile.written)

        def finish_job(job_index: int) -> RenderedChunk:
            index, rows, columns = job = jobs[job_index]
            values = retained.pop(job_index) if job_index in retained else self._render_job(job)[0]
            blocks = window = None
            if residual is not None:
                blocks = rows.pseudoinverse, columns.pseudoinverse
                correcting = shift_rectangle((rows.correcting, columns.correcting), self._tile.encoded)
                window = crop_maps(residual[index, None], *correcting)
            pixels, is_finite = finish_chunk(dtype, values, blocks, window, conversions[index])
            require_finite(np.asarray(is_finite).item(), self._request)
            written, image = get_written(job), slice(self._images[index], self._images[index] + 1)
            pixels = np.asarray(pixels)[index_rectangle(written, (rows.outputs, columns.outputs))]
            target = index_rectangle(written, self._request.output_ranges)
            return (image, *target[1:]), self._converter.finish_pixels(image, pixels)

        yield from map_in_parallel(finish_job, [i for i, job in enumerate(jobs) if all(get_written(job))])

    def _compute_residual(self, jobs: Sequence[_ChunkJob]) -> tuple[HostImages, dict[int, Array]]:
        """Returns the consistency strength times y − A x, and the first chunks of x by job index.

        The residual has the extent of y, and is zero outside the compared pixels.
        """
        compared, encoded, retained = self._tile.compared, self._tile.encoded, {}
        residual = np.zeros(self._y.shape, np.float32)
        residual[index_rectangle(compared, encoded)] = self._y[index_rectangle(compared, encoded)]
        for job_index, (values, downsampled) in enumerate(map_in_parallel(self._render_job, jobs)):
            index, rows, columns = jobs[job_index]
            extent = rows.downsampled, columns.downsampled
            if all(common := intersect_rectangles(extent, compared)):
                contribution = downsampled[index_rectangle(common, extent)]
                residual[index, None][index_rectangle(common, encoded)] -= contribution
            if job_index * len(rows.outputs) ** 2 < _MAX_RETAINED_PIXELS and not self._is_sampled:
                retained[job_index] = values
        return residual * np.float32(self._request.consistency), retained

    def _render_job(self, job: _ChunkJob) -> tuple[Array, Any]:
        """Returns a chunk before the consistency step, and its downsampling if there is such a step."""
        (index, rows, columns), renderer, tile = job, self._renderer, self._tile
        blocks = (rows.downsampling, columns.downsampling) if self._request.has_consistency else None
        if self._is_sampled:
            outputs = shift_rectangle((rows.outputs, columns.outputs), tile.textured)
            grid = Grid(rows.features.axis, columns.features.axis)
            values, downsampled = downsample_chunk(crop_maps(self._samples[index], *outputs), grid, blocks)
        else:
            texture = None
            if rows.texture and columns.texture:
                texture = crop_window(self._samples[index], tile.textured, rows.texture, columns.texture)
            features = crop_window(self._features[index], tile.interpolated, rows.features, columns.features)
            values, downsampled = renderer.functions.render_chunk(
                self._request.output, renderer.variables, *features, texture, blocks
            )
        return values, None if downsampled is None else np.asarray(downsampled)
