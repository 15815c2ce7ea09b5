"""A trained policy, apart from its trainer."""

from typing import Any

import jax
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import spaces
from trax_rl_ext.checks import NonNegative, check
from trax_rl_ext.core import Actor
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.models.action_masks import ForbidActions
from trax_rl_ext.shapes import Tree


class TrainedPolicy:
    """Maps raw observations to valid actions, one at a time. It includes any normaliser."""

    def __init__(
        self,
        actor: Actor,
        variables: tl.Variables,
        observed_space: spaces.Space,
        action_space: spaces.Space,
    ) -> None:
        """The actor's network is `Serial(encoder, model)`, and then any layers the trainer adds."""
        self.observed_space = observed_space
        self.observation_space = spaces.unmasked(observed_space)
        self.action_space = action_space
        self.actor = actor
        # A copy, since further training uses the trainer's arrays up.
        self.variables = jax.device_put(jax.tree.map(np.array, variables.at(actor.paths)))
        self._memory = actor.blank_memory(variables, spaces.blank_observations(observed_space, 1))
        self._random = np.random.default_rng()
        self._is_start = True
        noise = jax.eval_shape(lambda: actor.distribution.noise(jax.random.PRNGKey(0), (1,)))
        self._no_noise = np.zeros(noise.shape, noise.dtype)

    @property
    def weights(self) -> Tree:
        """The model's weights, nested as its layers are. DQN's are (body, heads, exploration)."""
        network = self.actor.network
        parts = [x for x in network.layer.sublayers[1:] if not isinstance(x, ForbidActions)]
        return from_stack([network.nested(self.variables, part)[0] for part in parts])

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode. A `seed` makes the sampled actions from here on repeatable."""
        self._is_start = True
        if seed is not None:
            self._random = np.random.default_rng(seed)

    def act(self, observation: Any, temperature: float = 0.0, action_mask: Any = None) -> Any:
        """Returns the greedy action, or with `temperature` 1 a sample as drawn in training.

        It needs `action_mask` if the environment gave one beside the observation in training.
        """
        self._check_mask(is_given=action_mask is not None)
        observations = spaces.stack_observations(self.observed_space, [observation], action_mask)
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

    def adapt(self, task: RLTask, n_steps: int = 1, seed: int = 0) -> "TrainedPolicy":
        """Returns the policy after adapting to a task, if it was meta-trained."""
        raise UsageError("Only a policy that MAMLTrainer trained can adapt to a task.")

    def _check_mask(self, is_given: bool) -> None:
        space = self.observed_space
        if isinstance(space, spaces.Masked) and space.is_apart:
            if not is_given:
                raise UsageError(
                    f"This policy was trained with the mask in {space.place}, and without it would "
                    "take forbidden actions. Call act(observation, action_mask=...)."
                )
        elif is_given:
            raise UsageError(
                "This policy was not trained with a mask beside its observations. Leave "
                "action_mask out."
            )
