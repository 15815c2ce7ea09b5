"""`FirstRow`: one of a vector environment's episodes, as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.envs import action_masks
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.envs.steps import Columns
from trax_rl_ext.envs.vector import infos
from trax_rl_ext.envs.vector.leases import Lease
from trax_rl_ext.envs.vector.pool import Batched
from trax_rl_ext.envs.vector.reader import Form, mask_method
from trax_rl_ext.envs.vector.sources import VectorSource
from trax_rl_ext.spaces import nests

_FIRST = np.arange(1)


class FirstRow(gymnasium.Env[Any, Any]):
    """A task inspects this as it would any environment, and it plays episodes one at a time."""

    def __init__(self, source: VectorSource, lease: Lease, use_action_mask: bool) -> None:
        self.vector_env = env = lease.env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        spaces.check_spaces(self.observation_space, self.action_space)
        if use_action_mask and (masks := mask_method(env)) is not None:
            setattr(self, action_masks.METHOD, lambda: infos.row(masks(), 0))
        form = Form(source.name, self.observation_space, InfoLayout(), False)
        self._pool = Batched(source, lease, form, 1)
        if use_action_mask:  # The other episodes go on too, and need actions that are allowed.
            space = action_masks.observed_space(self, source.name, is_compiled=False)
            self._pool = Batched(source, lease, form._replace(observed_space=space), 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seeds = self.np_random.integers(2**31, size=1) if seed is None else np.array([seed])
        columns, _ = self._pool.reset(_FIRST, seeds)
        return self._observation(columns), infos.row(self._pool.latest_info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        stored = spaces.element_to_action(self.action_space, action, any_size=True)
        columns, rewards, terminated, truncated, *_ = self._pool.step(_FIRST, stored[None])
        info = infos.row(self._pool.latest_info, 0)
        info = info.get("final_info") or info if terminated[0] or truncated[0] else info
        results = float(rewards[0]), bool(terminated[0]), bool(truncated[0])
        return self._observation(columns), *results, info

    def close(self) -> None:
        self._pool.close()

    def _observation(self, columns: Columns) -> Any:
        leaves = spaces.leaves(self.observation_space)
        pairs = zip(leaves, columns[-len(leaves) :], strict=True)
        values = (column.astype(leaf.dtype)[0] for leaf, column in pairs)
        return nests.put_together(self.observation_space, values)
