"""A trained policy, apart from its trainer: it acts, and is saved and loaded."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import recipes, shapes, spaces
from trax_rl_ext.checks import NonNegative, check
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.engine import Actor
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.models import build_layer
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.records.checkpoints import fill
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.shapes import Tree

NETWORK_NAME = "policy"


class TrainedPolicy:
    """Maps raw observations to valid actions, one at a time. It includes any normaliser."""

    def __init__(
        self,
        actor: Actor,
        variables: tl.Variables,
        observation_space: spaces.Space,
        action_space: spaces.Space,
    ) -> None:
        """The actor's network is `Serial(encoder, model)`, and then any layers the trainer adds."""
        self.observation_space = observation_space
        self.action_space = action_space
        self.actor = actor
        # A copy, since further training uses the trainer's arrays up.
        self.variables = jax.device_put(jax.tree.map(np.array, own_variables(actor, variables)))
        self._memory = actor.blank_memory(variables, _blank_observation(observation_space))
        self._random = np.random.default_rng()
        self._is_start = True
        noise = jax.eval_shape(lambda: actor.distribution.noise(jax.random.PRNGKey(0), (1,)))
        self._no_noise = np.zeros(noise.shape, noise.dtype)

    @property
    def weights(self) -> Tree:
        """The model's weights, nested as its layers are. DQN's are (body, heads, exploration)."""
        network = self.actor.network
        _, *parts = network.layer.sublayers
        return from_stack([network.nested(self.variables, part)[0] for part in parts])

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode. A `seed` makes the sampled actions from here on repeatable."""
        self._is_start = True
        if seed is not None:
            self._random = np.random.default_rng(seed)

    def act(self, observation: Any, temperature: float = 0.0) -> Any:
        """Returns the greedy action, or with `temperature` 1 a sample as drawn in training."""
        observations = spaces.stack_observations(self.observation_space, [observation])
        noise = self._no_noise
        if check("temperature", temperature, NonNegative):
            key = self._random.integers(2**32, size=2, dtype=np.uint32)
            noise = temperature * np.asarray(self.actor.compiled_noise(key, (1,)))
        starts = np.array([self._is_start])
        decision = self.actor.compiled_act(
            self.variables, self._memory, observations, starts, noise
        )
        self._memory, self._is_start = decision.memory, False
        return spaces.host_actions(self.action_space, decision.actions)[0]


def own_variables(actor: Actor, variables: tl.Variables) -> tl.Variables:
    """Returns only the weights and state of the network that acts."""
    paths = actor.network.paths
    weights, state = ({k: v for k, v in part.items() if k in paths} for part in variables[:2])
    return tl.Variables(weights, state, {})


def describe_policy(
    actor: Actor, observation_space: spaces.Space, action_space: spaces.Space
) -> dict[str, Any]:
    """Returns, as JSON, what `load_policy` needs beside the variables."""

    def describe(part: Any) -> Any:
        try:
            return recipes.describe(part)
        except recipes.NotShippedError as error:
            return {"not_shipped": str(error)}

    encoder, model, *top = actor.network.layer.sublayers
    return {
        "observation_space": spaces.describe_space(observation_space),
        "action_space": spaces.describe_space(action_space),
        "distribution": describe(actor.distribution),
        "encoder": describe(encoder),
        "model": describe(model),
        "top": recipes.describe(top),
    }


def load_policy(
    output_dir: str | Path,
    model: LayerSource | None = None,
    distribution: Distribution | None = None,
) -> TrainedPolicy:
    """Returns the policy of a run's newest checkpoint. No code is run from the folder.

    Args:
        output_dir: the run folder, wherever it is now.
        model: needed if the model has layers of your own: what the trainer was given as its
            `policy_model`, `joint_model`, `model_fn` or `value_body`.
        distribution: needed if that is a class of your own.
    """
    facts, arrays = RunFolder(output_dir).checkpoints.load("policy")
    stored = facts["policy"]

    def rebuild(part: str) -> Any:
        if "not_shipped" in stored[part]:
            raise UsageError(
                f"The {part} in {output_dir} uses {stored[part]['not_shipped']}, which is your "
                f"own code and so is not stored. Call load_policy(output_dir, {part}=...) with "
                f"the {part} that was trained."
            )
        return recipes.rebuild(stored[part])

    distribution = distribution or rebuild("distribution")
    top = recipes.rebuild(stored["top"])
    # With the head on top, the model is only a body, and has no use for the distribution.
    arguments = {} if top else {"policy_distribution": distribution}
    layer = build_layer("model", model or rebuild("model"), **arguments)
    whole = tl.Serial(rebuild("encoder"), layer, top)
    actor = Actor(tl.Network(whole, NETWORK_NAME), distribution)
    observation_space = spaces.rebuild_space(stored["observation_space"])
    template = jax.eval_shape(
        lambda: actor.init(jax.random.PRNGKey(0), _blank_observation(observation_space))
    )
    variables = fill(template, arrays, "Pass the model that this run trained.")
    action_space = spaces.rebuild_space(stored["action_space"])
    return TrainedPolicy(actor, variables, observation_space, action_space)


def _blank_observation(space: spaces.Space) -> shapes.Array:
    return shapes.zeros(spaces.observation_signature(space))[None]
