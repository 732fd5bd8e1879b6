"""The cost of a model: parameters, FLOPs and time."""

import math
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from difffno_jax.evaluation.protocol import FLOPS_INPUT_SIZE, TIMING_INPUT_SIZE
from difffno_jax.imaging.scales import Scale
from difffno_jax.imaging.winograd import convolve_winograd
from difffno_jax.inference.base import ImageUpscaler
from difffno_jax.inference.model import Model

_MAX_REPEATED_SECONDS = 2


def count_parameters(model: ImageUpscaler) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(model.params))


def count_flops(model: Model, scale: Scale, **options: Any) -> int | None:
    """Returns the network's multiplications for a 64x64 input, with the `options` of `Model.apply`.

    The result is None for a solver whose loop has no fixed length.
    """

    def upscale(params: Any, y: jax.Array) -> jax.Array:
        return model.apply(params, y, scale, consistency=False, **options)

    y = jax.ShapeDtypeStruct((1, FLOPS_INPUT_SIZE, FLOPS_INPUT_SIZE, model.config.model.channels), np.float32)
    count = count_multiplications(upscale, model.params, y)
    return None if math.isnan(count) else round(count)


def measure_upscale_seconds(model: Model, scale: Scale, **options: Any) -> float:
    """Returns the time of `model.upscale` with `options` for a 128x128 input, excluding compilation."""
    shape = TIMING_INPUT_SIZE, TIMING_INPUT_SIZE, model.config.model.channels
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    model.upscale(image, scale, progress=False, **options)
    return measure_best_seconds(lambda: model.upscale(image, scale, progress=False, **options))


def measure_best_seconds(function: Callable[[], Any]) -> float:
    """Returns the shortest time of three calls of `function`, or of one call if that takes over 2 seconds."""
    first_seconds = timeit.timeit(function, number=1)
    if first_seconds > _MAX_REPEATED_SECONDS:
        return first_seconds
    return min(first_seconds, *timeit.repeat(function, number=1, repeat=2))


def count_multiplications(function: Callable[..., Any], *arguments: Any) -> float:
    """Returns the multiplications in the jaxpr of `function(*arguments)`, or NaN if a while loop has any.

    XLA's cost analysis is not used, because it counts a loop body once and depends on the device.
    """
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return _count_in_jaxpr(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def _count_in_jaxpr(jaxpr: Jaxpr) -> float:
    return sum(map(_count_in_equation, jaxpr.eqns))


def _count_in_equation(equation: JaxprEqn) -> float:
    input_shapes, output_shapes = (
        [getattr(x.aval, "shape", ()) for x in variables] for variables in (equation.invars, equation.outvars)
    )
    params, inner_jaxprs = equation.params, list(jaxprs_in_params(equation.params))
    match equation.primitive.name:
        case "mul":
            return math.prod(output_shapes[0])
        case "dot_general":
            (contracted_axes, _), _ = params["dimension_numbers"]
            return math.prod(output_shapes[0]) * math.prod(input_shapes[0][axis] for axis in contracted_axes)
        case "conv_general_dilated":
            output_channels = input_shapes[1][params["dimension_numbers"].rhs_spec[0]]
            return math.prod(output_shapes[0]) * math.prod(input_shapes[1]) // output_channels
        case "jit" if params["name"] == convolve_winograd.__name__:  # type: ignore[attr-defined]
            # Counted as a direct convolution, whichever algorithm the device uses.
            return math.prod(output_shapes[0][:-1]) * math.prod(input_shapes[-1])
        case "fft":
            # Radix 2: ½ N log₂ N complex products of 4 multiplications each; half as many for a real FFT.
            is_real = input_shapes[0] != output_shapes[0]
            value_count = max(math.prod(input_shapes[0]), math.prod(output_shapes[0]))
            return value_count * math.log2(math.prod(params["fft_lengths"])) * (1 if is_real else 2)
        case "scan":
            return params["length"] * _count_in_jaxpr(inner_jaxprs[0])
        case "cond":
            return max(map(_count_in_jaxpr, inner_jaxprs))
        case "while":
            return math.nan if any(map(_count_in_jaxpr, inner_jaxprs)) else 0
    return sum(map(_count_in_jaxpr, inner_jaxprs))
