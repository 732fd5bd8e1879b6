"""The measurements made through Python. `run.py` starts a process for each: jobs.py FUNCTION ARGUMENTS."""

import ast
import itertools
import json
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tifffile
from fixtures import load_model, make_image
from jax.sharding import Mesh
from PIL import Image
from reference import make_inference_workload, make_training_workload, measure_relative_time, measure_seconds

import difffno_jax
from difffno_jax.cli.process import keep_freed_memory
from difffno_jax.config import Config
from difffno_jax.config_files import read_config
from difffno_jax.data.cache import ImageCache
from difffno_jax.data.patches import PatchSampler
from difffno_jax.data.sources import open_dataset

Metrics = dict[str, float]
Shape = tuple[int, int]


def write_images(directory: str, shapes: list[Shape]) -> Metrics:
    Path(directory).mkdir()
    for index, shape in enumerate(shapes):
        Image.fromarray(make_image(*shape)).save(Path(directory) / f"{index}.png", compress_level=1)
    return {}


def write_bands(path: str, shape: Shape, band_count: int) -> Metrics:
    weights = np.random.default_rng(0).uniform(0, 16, (3, band_count))
    bands = (make_image(*shape) @ weights).astype(np.uint16)
    tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")
    return {}


def measure_upscale(preset: str | None, shape: Shape, round_count: int, options: dict[str, Any]) -> Metrics:
    workload = partial(load_model(preset).upscale, make_image(*shape), progress=False, **options)
    seconds, relative_time = measure_relative_time(workload, make_inference_workload(), round_count)
    return {"seconds": seconds, "relative time": relative_time}


def measure_large_image(shape: Shape, scale: Any) -> Metrics:
    """Returns the time per pixel of an input of `shape`, as a ratio to that of a 128x128 input."""
    upscale = partial(load_model(None).upscale, scale=scale, progress=False)
    small_image, large_image = make_image(128, 128), make_image(*shape)
    upscale(make_image(700, 700))  # compiles
    small_seconds = statistics.median(measure_seconds(lambda: upscale(small_image)) for _ in range(21))
    seconds = measure_seconds(lambda: upscale(large_image))
    return {"seconds": seconds, "ratio": seconds / large_image.size / (small_seconds / small_image.size)}


def measure_batch(image_size: int, image_count: int) -> Metrics:
    """Returns the time of a batch of small images, as a ratio to that of one image with as many pixels."""
    upscale = partial(load_model(None).upscale, scale=4, progress=False)
    batch = np.stack([make_image(image_size, image_size)] * image_count)
    large_image = make_image(*[round(image_size * image_count**0.5)] * 2)
    seconds, ratio = measure_relative_time(lambda: upscale(batch), lambda: upscale(large_image), 3)
    return {"seconds": seconds, "ratio": ratio}


def measure_region(shape: Shape) -> Metrics:
    """Returns the time of a 32x32 region at x16 in an input of `shape`, as a ratio to a 256x256 input."""
    upscale = partial(load_model(None).upscale, scale=16, region=(112, 112, 32, 32), progress=False)
    large_image, small_image = make_image(*shape), make_image(256, 256)
    seconds, ratio = measure_relative_time(lambda: upscale(large_image), lambda: upscale(small_image), 7)
    return {"seconds": seconds, "ratio": ratio}


def measure_scale_sweep() -> Metrics:
    """Returns the time and the count of compiled executables for 30 scales."""
    model, image, events = load_model(None), make_image(150, 113), []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    seconds = measure_seconds(
        lambda: [model.upscale(image, scale, progress=False) for scale in np.linspace(1.1, 8, 30)]
    )
    return {"seconds": seconds, "executables": sum("backend_compile" in event for event in events)}


def measure_evaluation(directory: str) -> Metrics:
    """Returns the time to score 100 images of 321x481, as a ratio to that of upscaling them."""
    model = difffno_jax.load("small")
    seconds = measure_seconds(lambda: difffno_jax.evaluate(model, directory, progress=False))
    inputs = [(make_image(321 // scale, 481 // scale), scale) for scale in (2, 3, 4)] * 10
    upscale_seconds = 10 * measure_seconds(lambda: [model.upscale(*pair, progress=False) for pair in inputs])
    return {"seconds": seconds, "ratio": seconds / upscale_seconds}


def measure_example_sampling(preset: str) -> Metrics:
    """Returns the time to sample one training example, on one thread."""
    sampler, example_count = _make_patch_sampler(read_config(preset)), 256
    durations = [
        measure_seconds(partial(sampler.sample_batch, step, range(example_count))) for step in range(7)
    ]
    return {"seconds": statistics.median(durations) / example_count}


def measure_training_step(preset: str) -> Metrics:
    """Returns the time of one training step, including the input pipeline."""
    from difffno_jax.data.loader import iterate_batches
    from difffno_jax.training.batching import get_microbatch_count
    from difffno_jax.training.step import TrainStep

    keep_freed_memory()
    model, mesh = load_model(preset), Mesh(np.array(jax.devices()), ("data",))
    take_step = TrainStep(model.network, model.config.train, mesh)
    batches = iterate_batches(
        _make_patch_sampler(model.config),
        take_step.data_sharding,
        batch_size=model.config.train.batch_size,
        microbatch_count=get_microbatch_count(model.config, mesh),
    )
    states = itertools.accumulate(
        batches,
        lambda state, batch: take_step(state, batch, 1e-4)[0],
        initial=take_step.create_state(model.variables),
    )
    next(states)
    step_count = 1 if jax.default_backend() == "cpu" else 100  # more than the prefetched batches
    seconds, relative_time = measure_relative_time(
        lambda: next(itertools.islice(states, step_count - 1, None)), make_training_workload(), 3
    )
    batches.close()
    return {"seconds": seconds / step_count, "relative time": relative_time / step_count}


def _make_patch_sampler(config: Config) -> PatchSampler:
    return PatchSampler(ImageCache(open_dataset("scikit-image", "train")), config.data, 0, lambda _: None)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*ast.literal_eval(sys.argv[2]))))
