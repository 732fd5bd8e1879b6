"""Prefetches batches onto the devices. Each host samples only the examples of its own devices."""

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from threadpoolctl import threadpool_limits

from difffno_jax.batch import Batch, PackedBatch
from difffno_jax.data import workers
from difffno_jax.data.patches import PatchSampler, Scales
from difffno_jax.threads import CORE_COUNT, prefetch_map

_MAX_THREAD_COUNT = 4  # more threads only contend for the GIL
_MAX_WORKERS_PER_DEVICE = 14
_RESERVED_CORE_COUNT = 2  # for the training process


def iterate_batches(
    sampler: PatchSampler,
    sharding: NamedSharding,
    *,
    batch_size: int,
    microbatch_count: int,
    worker_count: int | None = None,
    first_step: int = 1,
    get_scales: Callable[[int], Scales | None] = lambda step: None,
) -> Generator[Sequence[Batch | PackedBatch]]:
    """Yields the microbatches of each step from `first_step`, placed on the devices by `sharding`.

    `worker_count` is the number of processes that sample: 0 uses threads, and None chooses by the device.
    Workers yield packed microbatches, so call `unpack` on each.
    `get_scales(step)` replaces `data.scales` for that step, unless it returns None.
    """
    indices = np.arange(batch_size).reshape(microbatch_count, -1)
    shards = sharding.addressable_devices_indices_map(indices.shape[1:]).values()
    local_indices = np.sort(np.concatenate([indices[:, shard[0]] for shard in shards if shard], axis=1))
    put_on_devices = partial(jax.make_array_from_process_local_data, sharding)
    steps = itertools.count(first_step)

    def sample_in_thread(step: int) -> list[Batch]:
        scales = get_scales(step)
        return [put_on_devices(sampler.sample_batch(step, row, scales)) for row in local_indices.tolist()]

    def sample_in_worker(step: int) -> list[PackedBatch]:
        words = pool.sample_packed(step, get_scales(step))
        return [PackedBatch(put_on_devices(rows), pool.layout) for rows in np.split(words, microbatch_count)]

    if worker_count is None:
        worker_count = _get_default_worker_count(sharding)
    if not worker_count or not workers.can_use_workers(sampler):
        with threadpool_limits(1, "blas"):  # between products, idle BLAS threads spin on XLA's cores
            yield from prefetch_map(sample_in_thread, steps, min(max(CORE_COUNT // 4, 1), _MAX_THREAD_COUNT))
        return
    pool = workers.WorkerPool(sampler, local_indices.ravel().tolist(), worker_count)
    with closing(pool):
        yield from prefetch_map(sample_in_worker, steps, worker_count)


def _get_default_worker_count(sharding: NamedSharding) -> int:
    """Returns 0 on a CPU, for which one thread samples fast enough, and otherwise one for each spare core."""
    devices: list[Any] = list(sharding.addressable_devices)
    if devices[0].platform == "cpu":
        return 0
    return min(max(CORE_COUNT - _RESERVED_CORE_COUNT, 1), _MAX_WORKERS_PER_DEVICE * len(devices))
