"""The second stage: diffusion of the normalized residual (x − μ) / s around a model's estimate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier, stop_gradient
from jaxtyping import Array, Float, UInt32

from difffno_jax.array_types import FeatureMap, ImageBatch
from difffno_jax.batch import Batch
from difffno_jax.config import ScoreConfig
from difffno_jax.diffusion import ats, process, solvers
from difffno_jax.diffusion.process import VectorField
from difffno_jax.diffusion.sampler import DDIM_STEPS, Sampler
from difffno_jax.diffusion.temperature import TRAINING_DETAIL, compute_temperature
from difffno_jax.imaging.grid import Grid
from difffno_jax.layers.operator import get_spectral_radius
from difffno_jax.layers.space_to_depth import depth_to_space, space_to_depth
from difffno_jax.models.score import ScoreNetwork
from difffno_jax.models.upscaler import Estimate, Guidance, TilingRequirements, Upscaler

_LONG_SOLVE_RADII = 4  # a long solve's effective receptive field, in radii of one network evaluation
_TRAINING_EULER_STEPS = 4


class TrainingSample(NamedTuple):
    """A differentiable sample, with the mean squares of two artifacts that perceptual losses can cause."""

    images: ImageBatch
    drift: Float[Array, ""]  # of v at a zero state; while it is 0, a solve without noise returns the mean
    pattern: Float[Array, ""]  # of the residual's component with period `score.fold`


class DiffusionUpscaler(Upscaler):
    """Base class of models with a sampler.

    A subclass has a `config.score`, calls `setup_sampler`, and fills every field of its `Estimate`.
    """

    @property
    def score_config(self) -> ScoreConfig:
        return self.config.score  # type: ignore[attr-defined]

    def setup_sampler(self) -> None:
        self.score = ScoreNetwork(self.score_config, self.config.channels, self.dtype)
        self.omega = self.variable("sampler", "omega", jnp.zeros, (len(ats.LEARNED_STEPS), ats.POWERS))

    def get_sampler_reach(self, sampler: Sampler) -> TilingRequirements:
        config = self.score_config
        radius = 2 * config.blocks + get_spectral_radius(config.operator)
        radius_count = (
            min(sampler.steps, _LONG_SOLVE_RADII) if sampler.solver == "ddim" else _LONG_SOLVE_RADII
        )
        return TilingRequirements(radius_count * radius * config.fold, config.operator.cell * config.fold)

    @property
    def default_steps(self) -> int:
        return self.score_config.steps

    @property
    def default_solver(self) -> str:
        return self.score_config.solver

    def refine(
        self,
        estimate: Estimate,
        grid: Grid,
        sampler: Sampler,
        detail: Array,
        key: Array,
        guidance: Guidance | None = None,
    ) -> ImageBatch:
        mean, std, _, texture_scale = estimate
        assert std is not None and texture_scale is not None
        scales_residual = self.score_config.detail_target == "residual"
        temperature = compute_temperature(TRAINING_DETAIL if scales_residual else detail, std)
        amplitude = detail * texture_scale if scales_residual else texture_scale

        def sample_noise(index: Array) -> FeatureMap:
            sample_batch = jax.vmap(solvers.sample_positional_noise, (None, 0, 0, None))
            positions = grid.rows.position, grid.columns.position
            noise = sample_batch(jax.random.fold_in(key, index), *positions, mean.shape[-1])
            noise = optimization_barrier(noise)  # fused with `_to_blocks`, its loop would not vectorize
            return self._to_blocks(jnp.where(grid.valid, temperature, 0) * noise)

        velocity = self._make_block_velocity_field(estimate, grid)
        if guidance is not None:
            velocity = self._guide_velocity(velocity, guidance, mean, amplitude)
        omega = ats.omega_for(self.omega.value, sampler.steps)
        residual = solvers.solve_reverse_process(velocity, sample_noise, sampler, omega)
        return mean + amplitude * self._to_pixels(residual, mean)

    def make_velocity_field(self, estimate: Estimate, grid: Grid) -> VectorField:
        """Returns v(r, t) as a plain function, for a normalized residual r with the estimate's shape."""
        velocity = self._make_block_velocity_field(estimate, grid)
        return lambda r, t: self._to_pixels(velocity(self._to_blocks(r), jnp.asarray(t)), r)

    def sample_differentiably(self, batch: Batch) -> TrainingSample:
        """Samples `batch.window` in few steps. Gradients reach the score network and its conditioning."""
        grid = batch.window.grid
        estimate = self.render(self.encode_batch(batch), grid)
        mean, std, _, texture_scale = stop_gradient(estimate)
        assert std is not None and texture_scale is not None
        t, noise = _sample_time_and_noise(batch.seeds, mean.shape[1:])
        start = self._to_blocks(compute_temperature(TRAINING_DETAIL, std) * noise)
        velocity = self._make_block_velocity_field(estimate, grid)
        if self.default_solver == "ddim":
            residual = solvers.solve_ddim(velocity, start, DDIM_STEPS)
        else:  # a uniform phase trains the network at every time, as the other solvers need
            phase = process.time_to_angle(t) / process.time_to_angle(1.0)
            residual = solvers.solve_jittered_euler(velocity, start, _TRAINING_EULER_STEPS, phase)
        drift = self._to_pixels(velocity(jnp.zeros_like(start), t), mean)
        block_size = self.score_config.fold
        mean_block = residual.mean(axis=(1, 2), where=grid.valid[:, ::block_size, ::block_size])
        images = mean + texture_scale * self._to_pixels(residual, mean)
        return TrainingSample(images, average_valid_pixels(drift**2, grid), jnp.mean(mean_block**2))

    def compute_score_loss(self, estimate: Estimate, batch: Batch) -> Float[Array, ""]:
        """Returns Eq. 1, for an `estimate` of `batch.window`."""
        grid, target = batch.window
        assert estimate.std is not None and estimate.conditioning is not None
        t, noise = _sample_time_and_noise(batch.seeds, target.shape[1:])
        residual = stop_gradient((target - estimate.mean) / estimate.std)
        state, velocity = process.diffuse(residual, noise, t[:, None, None, None])
        context = self.score.compute_context(estimate.conditioning, grid.valid)
        prediction = self._to_pixels(self.score(self._to_blocks(state), t, context), target)
        return average_valid_pixels((prediction - velocity) ** 2, grid)

    def calibrate(self, batch: Batch) -> None:
        if not self.default_steps or self.default_solver == "sde":
            return
        from difffno_jax.diffusion.grid_fitting import fit_omega  # imports Optax, which inference avoids

        grid, target = batch.window
        estimate = self.render(self.encode_batch(batch), grid)
        _, noise = _sample_time_and_noise(batch.seeds, target.shape[1:])
        self.omega.value = fit_omega(self._make_block_velocity_field(estimate, grid), self._to_blocks(noise))

    def _make_block_velocity_field(self, estimate: Estimate, grid: Grid) -> VectorField:
        """Returns the score network as a plain function of a state in blocks, for use inside `lax` loops."""
        assert estimate.conditioning is not None
        context = self.score.compute_context(estimate.conditioning, grid.valid)
        network, variables = self.score.unbind()
        return lambda r, t: network.bind(variables)(r, t.reshape(-1), context)

    def _guide_velocity(
        self, velocity: VectorField, guidance: Guidance, mean: Array, amplitude: Array
    ) -> VectorField:
        """Returns the velocity field whose predicted clean images are those that `guidance` returns."""

        def compute_guided_velocity(r: FeatureMap, t: Array) -> FeatureMap:
            v = velocity(r, t)
            images = mean + amplitude * self._to_pixels(process.predict_clean_state(r, v, t), mean)
            change = (guidance(images, t) - images) / jnp.where(amplitude > 0, amplitude, jnp.inf)
            _, sigma = process.marginal(t)
            return v - self._to_blocks(change) / sigma

        return compute_guided_velocity

    def _to_blocks(self, images: ImageBatch) -> FeatureMap:
        return space_to_depth(images, self.score_config.fold)

    def _to_pixels(self, blocks: FeatureMap, like: ImageBatch) -> ImageBatch:
        return depth_to_space(blocks, self.score_config.fold, *like.shape[1:3])


def average_valid_pixels(values: ImageBatch, grid: Grid) -> Float[Array, ""]:
    """Returns the mean over each example's valid pixels, averaged over the examples."""
    return values.mean(axis=(1, 2, 3), where=grid.valid).mean()


def _sample_time_and_noise(
    seeds: UInt32[Array, "batch 2"], shape: tuple[int, ...]
) -> tuple[Float[Array, "batch"], ImageBatch]:
    """Returns each example's t and ε. The noise angle of t is uniform, since the ODE is smooth in it."""

    def sample_example(seed: Array) -> tuple[Array, Array]:
        time_key, noise_key = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"))
        low, high = process.time_to_angle(process.T_MIN), process.time_to_angle(1.0)
        theta = jax.random.uniform(time_key, (), minval=low, maxval=high)
        return process.angle_to_time(theta), jax.random.normal(noise_key, shape)

    return jax.vmap(sample_example)(seeds)
