"""Options, argument types and checks that several commands share. Nothing here imports JAX."""

import math
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from difffno_jax.errors import InputError
from difffno_jax.imaging.scales import Size
from difffno_jax.solver_names import SOLVERS

_INFERENCE_OPTION_NAMES = ("detail", "steps", "solver", "seed", "tile", "consistency", "denoise", "ensemble")


def parse_positive_int(text: str) -> int:
    """An argparse `type` that returns `text` as an integer above 0."""
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected an integer above 0, got {text!r}")
    return int(text)


def parse_positive_float(text: str) -> float:
    """An argparse `type` that returns `text` as a finite number above 0."""
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"expected a finite number above 0, got {text!r}")


def parse_size(text: str) -> Size:
    """An argparse `type` that returns (height, width) for a `text` of the form WIDTHxHEIGHT."""
    if not (match := re.fullmatch(r"0*([1-9]\d*)[xX]0*([1-9]\d*)", text)):
        raise ArgumentTypeError(f"expected WIDTHxHEIGHT in pixels, such as 1920x1080, got {text!r}")
    return int(match[2]), int(match[1])


def add_model_argument(parser: ArgumentParser, *, multiple: bool = False) -> None:
    """Adds --model and --config to `parser`. With `multiple`, --model takes a list that --names labels."""
    add_argument = parser.add_argument_group("models" if multiple else "model").add_argument
    list_options: dict[str, Any] = {"nargs": "+", "action": "extend"} if multiple else {}
    add_argument(
        "--model",
        help="photo (for real photographs), small (for clean inputs), a .safetensors file, "
        "a work directory, bicubic or nearest",
        **list_options,
    )
    add_argument("--config", metavar="FILE", help="the config file that defines a custom model's classes")
    if multiple:
        add_argument("--names", nargs="+", metavar="NAME", help="a label for each (default: its argument)")


def add_model_options(parser: ArgumentParser, *, multiple: bool = False, tiling: bool = True) -> None:
    """Adds the arguments of `add_model_argument` and those that `get_model_options` reads to `parser`.

    Without `tiling`, --tile is omitted.
    """
    add_model_argument(parser, multiple=multiple)
    add_argument = parser.add_argument_group("inference").add_argument
    add_argument(
        "--denoise",
        type=float,
        help="1 removes noise and compression artifacts; at 0 the output downsamples back to "
        "the input (default: 0 for measurements and for models of bicubic inputs, otherwise 1)",
    )
    add_argument(
        "--detail", type=float, default=0.0, help="0 (default) is most accurate; 1 synthesizes full texture"
    )
    add_argument("--steps", type=int, metavar="N", help="solver steps; 0 (default at detail 0) is one pass")
    add_argument("--solver", metavar="NAME", help=f"{', '.join(SOLVERS)} (default: set by the model)")
    add_argument("--seed", type=int, default=0, metavar="N", help="seed of the texture (default: 0)")
    add_argument("--ensemble", action="store_true", help="average over the eight flips and transpositions")
    if tiling:
        add_argument("--tile", type=int, metavar="N", help="tile size in input pixels; 0 disables tiling")
    add_argument(
        "--no-consistency",
        dest="consistency",
        action="store_const",
        const=False,
        help="the same as --denoise 1",
    )


def get_model_options(args: Namespace) -> dict[str, Any]:
    """Returns the inference options in `args` as keyword arguments of `Model.upscale`."""
    return {name: getattr(args, name) for name in _INFERENCE_OPTION_NAMES if name in args}


def add_host_options(parser: ArgumentParser) -> None:
    """Adds the arguments of `hosts.connect` to `parser`."""
    group = parser.add_argument_group("multiple hosts", "TPU pods, Slurm and mpirun need none of these.")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    group.add_argument("--processes", type=int, metavar="N", help="the number of processes")
    group.add_argument("--process-id", type=int, metavar="I", help="the index of this process, from 0")
    group.add_argument(
        "--single-process", dest="processes", action="store_const", const=1, help="join no other process"
    )


def assign_names(args: Namespace, *groups: Sequence[str] | None) -> list[dict[str, str]]:
    """Returns a {name: argument} mapping for each of `groups`, consuming `args.names` in order.

    Without --names, each argument is its own name.
    """
    arguments = [argument for group in groups for argument in group or ()]
    names = args.names or arguments
    if names and not arguments:
        raise InputError("--names needs --model to list the models that it labels, as in --model small")
    if len(names) != len(arguments):
        raise InputError(f"--names has {len(names)} names; expected {len(arguments)}, one for each method")
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{duplicate} is given twice; each method needs a distinct name")
    remaining_names = iter(names)
    return [{next(remaining_names): argument for argument in group or ()} for group in groups]


def validate_output_path(path: Any, overwrite: bool) -> None:
    """Raises InputError unless the local or remote `path` can be written. Call it before a long computation.

    An existing file is accepted only with `overwrite`.
    """
    if path.is_dir():
        raise InputError(f"{path}: cannot be written, as it is a directory")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: exists. Choose another name, or pass --overwrite.")
    if isinstance(path, Path):
        ancestor = next(parent for parent in path.parents if parent.exists())
        if not ancestor.is_dir():
            raise InputError(f"{path}: cannot be written, as {ancestor} is a file")
        if not os.access(ancestor, os.W_OK):
            raise InputError(f"{path}: cannot be written, as {ancestor} is read-only")
