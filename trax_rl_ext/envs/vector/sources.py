"""`VectorSource`: where training and evaluation get their vector environments."""

from collections.abc import Callable, Sequence
from typing import Any

import gin
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from trax_rl_ext.envs import normalizers
from trax_rl_ext.envs.making import apply_wrapper
from trax_rl_ext.envs.own_rewards import BatchMeter
from trax_rl_ext.envs.vector import copies, leases, traits
from trax_rl_ext.envs.vector.leases import Lease
from trax_rl_ext.errors import UsageError


class VectorSource:
    """Makes them with the task's wrappers, in the gin scope that this was made in.

    Args:
        first: one without those wrappers.
        make: makes another, of the given size if it can. None means that `first` is the user's.
        name: for messages.
        wrappers: functions from a vector environment to another.
        max_steps: a time limit to impose.
    """

    def __init__(
        self,
        first: VectorEnv,
        make: Callable[[int], Any] | None,
        name: str,
        wrappers: Sequence[Callable[[Any], Any]],
        max_steps: int | None,
    ) -> None:
        _refuse_malformed(first, name)
        self.name, self.size = name, int(first.num_envs)
        self._first, self._is_lent, self._wrappers = first, make is None, wrappers
        self._scope = gin.current_scope()
        if make is None and (copy := copies.copier(first)) is not None:
            make = lambda _: copy()  # noqa: E731
        self._make = make
        self.example = self.open(self.size, True) if self._is_lent else self._leased(first, False)
        """For the task to inspect and close."""
        self.mode = traits.mode_of(self.example.env, name)
        self.own_limit = traits.own_limit(first)
        self.imposed_limit = None if max_steps == self.own_limit else max_steps
        """Where an episode must be cut off, since the environment may not do so."""
        self._check_limit()

    @property
    def is_only_one(self) -> bool:
        """Whether there can be no environment but the user's."""
        return self._make is None

    def open(self, n_envs: int, is_for_training: bool = False) -> Lease:
        """Returns one of any size. The user's own serves training, and all else only if it must."""
        is_wanted = self._is_lent and is_for_training and leases.is_free(self._first)
        if self._make is None or is_wanted:
            return self._leased(self._first, is_lent=True)
        with gin.config_scope(self._scope):
            made = self._make(n_envs)
        if made.unwrapped is self._first.unwrapped:
            raise UsageError(
                "The function in RLTask.env returns the same vector environment each time. Make a "
                "new one in each call, or pass the environment."
            )
        return self._leased(made, is_lent=False)

    def _leased(self, env: Any, is_lent: bool) -> Lease:
        if scalers := normalizers.reward_normalizers(env):  # Their scale is no part of a return.
            if not isinstance(scalers[-1].env, BatchMeter):
                scalers[-1].env = BatchMeter(scalers[-1].env)
        elif self._wrappers:
            env = BatchMeter(env)
        with gin.config_scope(self._scope):
            for wrapper in self._wrappers:
                env = apply_wrapper(wrapper, env)
        normalizers.hand_over_observations(env, self.name)
        return Lease(env, self.name, is_lent)

    def _check_limit(self) -> None:
        limit, own = self.imposed_limit, self.own_limit
        if (
            limit
            and own
            and (limit > own or not traits.can_reset_some(self.example.env, self.mode))
        ):
            self.example.close()
            reason = "be lifted" if limit > own else "be shortened, since only it resets episodes"
            raise UsageError(
                f"RLTask.max_steps is {limit}, but the vector environment {self.name} has a limit "
                f"of {own}, which cannot {reason}. Give it the limit as it is made, as in "
                f"make_vec(..., max_episode_steps={limit})."
            )


def _refuse_malformed(env: VectorEnv, name: str) -> None:
    for attribute in ("num_envs", "single_observation_space", "single_action_space"):
        if getattr(env, attribute, None) is None:
            raise UsageError(f"The vector environment {name} must set {attribute}.")
    if env.closed and isinstance(env.unwrapped, AsyncVectorEnv):
        raise UsageError(f"The vector environment {name} has been closed. Make a new one.")
    if traits.is_ale(env) and getattr(env.unwrapped, "batch_size", None) != env.num_envs:
        raise UsageError(f"{name} must step all its games in each call. Leave batch_size out.")
