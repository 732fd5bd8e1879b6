"""DiffFNO's settings. The defaults are the paper's model."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from difffno_jax.config.base import BaseConfig
from difffno_jax.config.model import ModelConfig
from difffno_jax.errors import InputError
from difffno_jax.solver_names import Solver


class OperatorConfig(BaseConfig):
    """The WFNO and AttnNO branches, and the gate that fuses them."""

    layers: PositiveInt = 2  # of WFNO, each as wide as the operator's input
    radius: PositiveInt = 8  # of each WFNO layer's kernel, in pixels
    alpha: PositiveFloat = 0.7  # the exponent of mode rebalancing
    learn_alpha: bool = False  # each WFNO layer learns its exponent, starting from `alpha`
    attention_width: PositiveInt = 16
    cell: PositiveInt = 8  # attention averages over square cells of this size
    channels: PositiveInt = 16  # from each branch at the gate
    rebalancing: bool = True
    cutoff: Annotated[float, Field(gt=0, le=0.5)] | None = None  # drops modes above it, in cycles per pixel
    attention: bool = True  # without AttnNO there is no gate either


class ScoreConfig(BaseConfig):
    """The score network and its sampler. The network works on blocks of `fold` x `fold` output pixels."""

    fold: PositiveInt = 4
    width: PositiveInt = 64
    blocks: NonNegativeInt = 1
    operator_width: PositiveInt = 32
    operator: OperatorConfig = OperatorConfig(layers=1, radius=4, cell=4, channels=32)
    steps: PositiveInt = 4  # default RK4 step count when `detail` is above 0
    solver: Solver = "ats"  # default solver; with "sde", ω is not fitted
    # What `detail` scales: the initial noise, or the sampled residual. A sampler that is tuned to sharpen
    # changes the image even without noise, so it needs "residual".
    detail_target: Literal["noise", "residual"] = "noise"


class DiffFNOConfig(ModelConfig):
    kind: Literal["difffno"] = "difffno"
    operator: OperatorConfig = OperatorConfig()
    projection_width: PositiveInt = 32
    conditioning: PositiveInt = 4  # channels for each pixel that condition the score network, besides its std
    score: ScoreConfig = ScoreConfig()
    diffusion: bool = True  # False leaves one pass, with no uncertainty head and no score network
    # Whether a flat input implies the minimum standard deviation. It does not after lossy compression.
    bound_std: bool = True
    # Whether the estimate's local contrast is added to the last `channels` of the `conditioning` channels.
    condition_on_contrast: bool = False

    @model_validator(mode="after")
    def _validate_conditioning(self) -> Self:
        if self.condition_on_contrast and self.conditioning < self.channels:
            raise InputError(
                "model.condition_on_contrast needs model.conditioning of at least model.channels "
                f"({self.channels}); got {self.conditioning}."
            )
        return self


class SingleStageConfig(ModelConfig):
    """Section 3.5 read literally: the only operator is the score network's, at the encoder's width."""

    kind: Literal["single_stage"] = "single_stage"
    spread: PositiveFloat = 0.05  # the standard deviation of x − A⁺y, at every pixel
    score: ScoreConfig = ScoreConfig(blocks=0, operator_width=64, operator=OperatorConfig(channels=64))
