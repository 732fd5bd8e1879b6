import itertools
import os
import sys
from contextlib import closing

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from threadpoolctl import threadpool_info, threadpool_limits

from difffno_jax.config_files import read_config
from difffno_jax.data.loader import iterate_batches
from difffno_jax.errors import InputError, TrainingError
from tests.support.training_data import create_sampler, write_degradation

requires_workers = pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux")

CUSTOM_TRANSFORM_CONFIG = """
import os
from typing import Literal

from difffno_jax.config import Config, Data
from difffno_jax.config.transforms import TransformConfig
from difffno_jax.data.transforms import apply_transform

class MarkProcess(TransformConfig):
    kind: Literal["mark_process"] = "mark_process"
    parent_pid: int

@apply_transform.register(MarkProcess)
def mark_process(config, example, rng):
    return example.with_input(0 * example.get_input() + (os.getpid() != config.parent_pid))

config = Config(data=Data(transforms=[MarkProcess(parent_pid=os.getpid())]))
"""


def load_batches(sampler, step_count, worker_count):
    """Returns the microbatches of `step_count` steps from step 3. Steps before 6 use scales 2, 3 and 4."""
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), jax.P("data"))
    batches = iterate_batches(
        sampler,
        sharding,
        batch_size=8,
        microbatch_count=2,
        worker_count=worker_count,
        first_step=3,
        get_scales=lambda step: (2, 3, 4) if step < 6 else None,
    )
    with closing(batches):
        unpack = jax.jit(lambda microbatches: [microbatch.unpack() for microbatch in microbatches])
        return jax.device_get(list(map(unpack, itertools.islice(batches, step_count))))


def test_sampling_in_threads_limits_blas_to_one_thread_until_it_ends(image_directory, monkeypatch):
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    sampler, observed_counts = create_sampler(image_directory), set()
    sample_batch = sampler.sample_batch
    monkeypatch.setattr(
        sampler,
        "sample_batch",
        lambda *args: observed_counts.update(get_thread_counts()) or sample_batch(*args),
    )
    with threadpool_limits(2, "blas"):
        load_batches(sampler, 1, 0)
        assert observed_counts == {1} and get_thread_counts() == {2}


@requires_workers
def test_workers_match_threads_and_report_an_excluded_image_once(image_directory):
    (image_directory / "invalid.png").write_bytes(b"not an image")
    warnings = []
    expected = load_batches(create_sampler(image_directory, warn=print, transforms="photo"), 12, 0)
    actual = load_batches(create_sampler(image_directory, warn=warnings.append, transforms="photo"), 12, 2)
    jax.tree.map(lambda *leaves: np.testing.assert_array_equal(*leaves, strict=True), actual, expected)
    assert len(warnings) == 1 and "invalid.png" in warnings[0]


@pytest.mark.slow
@requires_workers
def test_workers_run_a_config_files_transform_without_memfd_create(image_directory, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    (tmp_path / "config.py").write_text(CUSTOM_TRANSFORM_CONFIG)
    sampler = create_sampler(image_directory, transforms=read_config(tmp_path / "config.py").data.transforms)
    assert not sampler.sample_batch(0, [0]).inputs.any()
    (microbatches,) = load_batches(sampler, 1, worker_count=1)
    assert all((microbatch.inputs == 1).all() for microbatch in microbatches)


@pytest.mark.slow
@requires_workers
@pytest.mark.parametrize(
    ("expression", "error_type", "message"),
    [("None", InputError, "returned None"), ("os._exit(9)", TrainingError, "workers exited at step 3")],
)
def test_worker_failure_is_raised_in_the_trainer(image_directory, tmp_path, expression, error_type, message):
    body = f"return hr_image[: size[0], : size[1]] if os.getpid() == {os.getpid()} else {expression}"
    sampler = create_sampler(image_directory, degradation=write_degradation(tmp_path, body))
    with pytest.raises(error_type, match=message):
        load_batches(sampler, 1, worker_count=1)


def test_get_scales_replaces_the_scales_of_its_steps(image_directory):
    steps = load_batches(create_sampler(image_directory, asymmetric=1), 6, worker_count=0)
    scales = [np.concatenate([microbatch.window.grid.scale for microbatch in step]) for step in steps]
    assert set(map(tuple, np.concatenate(scales[:3]))) == {(2, 2), (3, 3), (4, 4)}
    assert len(set(map(tuple, np.concatenate(scales[3:])))) > 20
