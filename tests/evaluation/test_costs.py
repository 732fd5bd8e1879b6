import jax
import jax.numpy as jnp
import numpy as np
import pytest

from difffno_jax.evaluation.costs import count_flops, count_multiplications
from difffno_jax.imaging.convolution import convolve, convolve_direct


def make_shape(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


@pytest.mark.parametrize("convolution", [convolve, convolve_direct])
def test_convolution_counts_as_direct_form_in_each_loop_iteration(convolution):
    def apply_layers(x, kernels):
        return jax.lax.scan(lambda x, kernel: (convolution(x, kernel), None), x, kernels)[0]

    assert (
        count_multiplications(apply_layers, make_shape(1, 16, 16, 64), make_shape(5, 3, 3, 64, 64))
        == 5 * 16 * 16 * 9 * 64 * 64
    )


def test_count_includes_products_and_excludes_dead_code():
    def multiply_with_dead_code(a, b):
        return (jnp.einsum("bij,jk->bik", a, b) * 2, a * a)[0]

    assert count_multiplications(
        multiply_with_dead_code, make_shape(2, 3, 5), make_shape(5, 7)
    ) == 2 * 3 * 7 * (5 + 1)
    assert count_multiplications(jnp.fft.rfft2, make_shape(3, 8, 8)) == 3 * 64 * 6


@pytest.mark.slow
def test_flops_grow_linearly_with_solver_steps(model):
    one_step, two_steps, three_steps = (
        count_flops(model, 2, steps=steps, solver="rk4") for steps in (1, 2, 3)
    )
    assert count_flops(model, 2) < one_step < two_steps
    assert three_steps - two_steps == pytest.approx(two_steps - one_step, rel=1e-3)
    assert count_flops(model, 2, steps=10, solver="dopri5") is None


def test_flops_of_ensemble_are_eight_passes(model):
    assert count_flops(model, 2, ensemble=True) == pytest.approx(8 * count_flops(model, 2), rel=0.05)
