"""The result that every schedule of the engine must equal: the network on the full grid."""

import jax
import jax.numpy as jnp
import numpy as np

from difffno_jax.imaging.consistency import enforce_consistency
from difffno_jax.inference.sampling import render_image


def render_reference(model, y, request):
    def render(y):
        network, scale = model.network.bind(model.variables), np.divide([request.size], [y.shape[1:3]])
        features = network.encode(y, None, jnp.float32(scale))
        options = request.sampler, jnp.float32(request.detail), jax.random.key(request.seed)
        x = render_image(network, features, y.shape[1:3], request.size, *options)
        return enforce_consistency(x, y, request.consistency)

    return np.asarray(jax.jit(render)(y))
