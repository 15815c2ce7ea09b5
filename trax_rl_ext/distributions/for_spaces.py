"""The distribution that suits an action space."""

from typing import Any

import gin
from gymnasium import spaces

from trax_rl_ext.distributions.base import Distribution
from trax_rl_ext.distributions.categorical import Categorical
from trax_rl_ext.distributions.gaussian import Gaussian
from trax_rl_ext.distributions.mixed import Mixed
from trax_rl_ext.errors import UsageError
from trax_rl_ext.spaces import Space, flat_space


@gin.configurable(denylist=["space"])
def create_distribution(space: Space, **gaussian_options: Any) -> Distribution:
    """Returns a `Categorical`, for a Box a `Gaussian` with the given options, or both `Mixed`."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        flat = flat_space(space)
        if isinstance(flat, spaces.Tuple):
            return Mixed(*(create_distribution(part, **gaussian_options) for part in flat))
        space = flat
    if isinstance(space, spaces.Box):
        return Gaussian(space.shape, bounds=(space.low, space.high), **gaussian_options)
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return Categorical(space.nvec, space.shape)
    if isinstance(space, spaces.MultiBinary):
        return Categorical(2, space.shape)
    raise UsageError(
        f"There is no distribution over {space}. Use Box, Discrete, MultiDiscrete, MultiBinary, or "
        "a Tuple or Dict of those."
    )


@gin.configurable(denylist=["space"])
def trainable_distribution(space: Space, **gaussian_options: Any) -> Distribution:
    """The trainers' default: `create_distribution`, but a Gaussian's σ is learned.

    σ starts at a quarter of each action's range. Gin bindings of `Gaussian` take precedence.
    """
    defaults = _unbound(std=0.5, learn_std="free", fit_to_bounds=True)
    return create_distribution(space, **defaults | gaussian_options)


@gin.configurable(denylist=["space"])
def squashed_distribution(space: Space, **gaussian_options: Any) -> Distribution:
    """The default of SAC and MPO: tanh of a Gaussian whose σ, at first 1, the network outputs.

    Gin bindings of `Gaussian` take precedence.
    """
    defaults = _unbound(learn_std="log", log_std_limits=(-20, 2), squash=True)
    return create_distribution(space, **defaults | gaussian_options)


def _unbound(**defaults: Any) -> dict[str, Any]:
    return {k: v for k, v in defaults.items() if k not in gin.get_bindings(Gaussian)}
