"""Times the default model beside Real-ESRGAN's compact model on ncnn, at x4, in float32 on the CPU.

    uv run --with ncnn benchmarks/realesrgan.py MODEL.param [IMAGE_SIZE ...]

MODEL.param and MODEL.bin are an ncnn conversion of realesr-general-x4v3, which the project does not ship.
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import ncnn
import numpy as np
from fixtures import load_model, make_image
from reference import Workload, measure_seconds

from difffno_jax.threads import CORE_COUNT

_ROUND_COUNT, _CALL_COUNT = 9, 3
_IDLE_SECONDS = 0.25  # after a call, a runtime's threads busy-wait and would slow the other runtime


def load_network(path: Path) -> ncnn.Net:
    network = ncnn.Net()
    network.opt.num_threads = CORE_COUNT
    network.opt.use_fp16_packed = network.opt.use_fp16_storage = network.opt.use_fp16_arithmetic = False
    network.opt.use_vulkan_compute = network.opt.use_bf16_storage = False
    if network.load_param(str(path)) or network.load_model(str(path.with_suffix(".bin"))):
        sys.exit(f"ncnn cannot load {path} or {path.with_suffix('.bin')}.")
    return network


def upscale_image(network: ncnn.Net, image: np.ndarray) -> np.ndarray:
    """Returns the output of `network` for `image`. Both are uint8 RGB with the channels last."""
    planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32) / 255
    with network.create_extractor() as extractor:
        extractor.input(network.input_names()[0], ncnn.Mat(planes))
        status, output = extractor.extract(network.output_names()[0])
        if status:
            sys.exit(f"ncnn returned status {status} for an image of shape {image.shape}.")
        return (np.asarray(output).clip(0, 1) * 255).round().astype(np.uint8).transpose(1, 2, 0)


def measure_after_idling(workload: Workload) -> float:
    time.sleep(_IDLE_SECONDS)
    return statistics.median(measure_seconds(workload) for _ in range(_CALL_COUNT))


def main(path: str, *sizes: str) -> None:
    functions = (
        partial(load_model(None).upscale, scale=4, progress=False),
        partial(upscale_image, load_network(Path(path))),
    )
    print("| input | seconds | Real-ESRGAN's seconds | speedup |\n|---|--:|--:|--:|")
    for size in map(int, sizes or ["128"]):
        workloads = [partial(function, make_image(size, size)) for function in functions]
        rounds = np.array([list(map(measure_after_idling, workloads)) for _ in range(_ROUND_COUNT)])
        seconds, peer_seconds = np.median(rounds, axis=0)
        speedup = np.median(rounds[:, 1] / rounds[:, 0])
        print(f"| {size}x{size} | {seconds:.3g} | {peer_seconds:.3g} | {speedup:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
