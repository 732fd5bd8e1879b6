"""DiffFNO: a one-pass estimate μ with a standard deviation s, and diffusion of the residual (x − μ) / s."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.lax import stop_gradient

from difffno_jax.array_types import FeatureMap, ImageBatch, Mask, ScaleFactors
from difffno_jax.batch import Batch
from difffno_jax.config import DiffFNOConfig
from difffno_jax.imaging.grid import Grid
from difffno_jax.layers.interpolation import LearnableInterpolation, bicubic
from difffno_jax.layers.operator import Operator, OperatorKernels, get_receptive_radius
from difffno_jax.layers.pointwise import CenteredActivation, Linear, to_channels_first, to_channels_last
from difffno_jax.layers.wfno import Spectrum
from difffno_jax.models.contrast import LOCAL_MEAN_RADIUS, add_contrast, compute_local_mean
from difffno_jax.models.diffusion import DiffusionUpscaler, average_valid_pixels
from difffno_jax.models.registry import build
from difffno_jax.models.uncertainty import MIN_STD, STD_BOUND_RADIUS, UncertaintyHead, compute_std_bound
from difffno_jax.models.upscaler import Estimate, LossValues, TilingRequirements, Upscaler, add_to_bicubic


class Features(NamedTuple):
    images: ImageBatch
    spectral: FeatureMap  # from WFNO
    spatial: FeatureMap | None  # from AttnNO
    texture: FeatureMap | None = None
    std_bound: FeatureMap | None = None
    local_mean: ImageBatch | None = None


@build.register(DiffFNOConfig)
class DiffFNO(DiffusionUpscaler):
    config: DiffFNOConfig

    def setup(self) -> None:
        config = self.config
        self.encoder = build(config.encoder, dtype=self.dtype)
        self.operator = Operator(config.operator, config.encoder.width)
        self.interpolation = LearnableInterpolation(config.max_scale)
        self.widen, self.activation = Linear(config.projection_width), CenteredActivation()
        self.to_rgb = Linear(config.channels, kernel_init=nn.initializers.zeros)
        if config.diffusion:
            self.spread = UncertaintyHead(config.max_scale, config.conditioning)
            self.setup_sampler()

    @property
    def is_global(self) -> bool:
        return bool(self.config.operator.cutoff) or super().is_global

    @property
    def feature_reach(self) -> TilingRequirements:
        operator = self.config.operator
        radius = max(get_receptive_radius(operator), STD_BOUND_RADIUS, LOCAL_MEAN_RADIUS)
        return TilingRequirements(radius, operator.cell)

    @property
    def default_steps(self) -> int:
        return super().default_steps if self.config.diffusion else 0

    @nn.nowrap
    def specialize_for_mean(self) -> Upscaler:
        return self.clone(config=self.config.updated({"diffusion": False}))

    def precompute_constants(self, height: int, width: int) -> list[Spectrum]:
        return self.operator.compute_spectra(height, width)

    def features(
        self,
        y: ImageBatch,
        encoded: FeatureMap,
        valid: Mask | None,
        scale: ScaleFactors,
        constants: list[Spectrum],
    ) -> Features:
        kernels = OperatorKernels(constants, self.operator.compute_summary(encoded, valid))
        spectral, spatial = self.operator.apply_branches(encoded, valid, kernels)
        if not self.config.diffusion:
            return Features(y, spectral, spatial)
        texture = self.spread.compute_texture(stop_gradient(encoded))
        local_mean = compute_local_mean(y, valid) if self.config.condition_on_contrast else None
        return Features(y, spectral, spatial, texture, compute_std_bound(stop_gradient(y), valid), local_mean)

    def render(self, features: Features, grid: Grid) -> Estimate:
        spectral = to_channels_first(self.interpolation(features.spectral, grid))
        spatial = None if features.spatial is None else to_channels_first(bicubic(features.spatial, grid))
        fused = self.operator.fuse(spectral, spatial, axis=0)
        hidden = self.activation(self.widen(fused, axis=0), axis=0)
        mean = add_to_bicubic(features.images, to_channels_last(self.to_rgb(hidden, axis=0)), grid)
        if features.texture is None or features.std_bound is None:
            return Estimate(mean)
        # No gradient of the second stage reaches the first, so their losses need no relative weights.
        excess_std, conditioning = self.spread(to_channels_last(stop_gradient(fused)), features.texture, grid)
        bound = nn.relu(bicubic(features.std_bound, grid))
        std = MIN_STD + (jnp.minimum(excess_std, bound) if self.config.bound_std else excess_std)
        if features.local_mean is not None:
            high_pass = mean - bicubic(features.local_mean, grid)
            conditioning = add_contrast(conditioning, stop_gradient(high_pass), stop_gradient(std))
        texture_scale = std if self.config.bound_std else jnp.minimum(std, bound)
        return Estimate(mean, std, conditioning, texture_scale)

    def losses(self, batch: Batch) -> LossValues:
        if not self.config.diffusion:
            return super().losses(batch)
        features = self.encode_batch(batch)
        grid, target = batch.window
        estimate = self.render(features, grid)
        assert estimate.std is not None
        z_score = stop_gradient(target - estimate.mean) / estimate.std
        negative_log_likelihood = jnp.log(estimate.std / MIN_STD) + z_score**2 / 2
        return {
            **self.pixel_loss(features, batch.scattered),
            "spread": average_valid_pixels(negative_log_likelihood, grid),
            "score": self.compute_score_loss(estimate, batch),
        }
