"""A policy in a checkpoint: its description as JSON, and how it is rebuilt from that."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import jax

from trax_rl_ext import layers as tl
from trax_rl_ext import serialization, spaces
from trax_rl_ext.core import Actor, HierarchicalActor
from trax_rl_ext.core.builder import POLICY
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.layers.lookback import lookbacks
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.models.encoder import has_boards
from trax_rl_ext.models.perception import Perception
from trax_rl_ext.models.quality import QHeads
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.records import own_parts
from trax_rl_ext.records.arrays import Arrays, fill
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.shapes import Tree


def describe_part(part: Any) -> Any:
    """Returns a part's recipe, or else the name of the user's own code in it."""
    try:
        return serialization.describe(part)
    except serialization.NotShippedError as error:
        return {"not_shipped": str(error)}


def describe_policy(
    actor: Actor, observation_space: spaces.Space, action_space: spaces.Space
) -> dict[str, Any]:
    """Returns, as JSON, what `StoredPolicy` needs beside the variables."""
    description = _describe_actor(actor) | {
        "observation_space": spaces.describe_space(observation_space),
        "action_space": spaces.describe_space(action_space),
    }
    if isinstance(actor, HierarchicalActor):
        description["latent_space"] = spaces.describe_space(actor.latent_space)
        description["low_level_space"] = spaces.describe_space(actor.low_level_space)
        description["low_level"] = _describe_actor(actor.low_level)
    return description


def describe_own_parts(actor: Actor, task: RLTask) -> dict[str, Any]:
    """Returns the policy's parts and the task, with any of the user's code by its place."""
    _, model, *top = actor.network.layer.sublayers
    own_top = [layer for layer in top if "not_shipped" in describe_part(layer)]
    return {
        "policy": own_parts.describe([model, actor.distribution, own_top]),
        "task": own_parts.describe([task.settings, task.gin_scope])
        if type(task) is RLTask
        else None,
    }


def _describe_actor(actor: Actor) -> dict[str, Any]:
    encoder, model, *top = actor.network.layer.sublayers
    return {
        "distribution": describe_part(actor.distribution),
        "encoder": describe_part(encoder),
        "model": describe_part(model),
        "top": [describe_part(layer) for layer in top],
        "horizons": [layer.horizon for layer in lookbacks(model)],
        "sees_boards": any(x.sees_boards for x in _perceptions(model)),
    }


def _perceptions(model: tl.Layer) -> list[Perception]:
    return [layer for layer in model.walk() if isinstance(layer, Perception)]


def sees_boards(space: spaces.Space, folders: Iterable[str | Path | None]) -> bool:
    """Whether a run on such observations convolves boards: as the first stored policy here does."""
    if not has_boards(space):
        return False
    stored = (StoredPolicy.read(x) for x in folders if x is not None and StoredPolicy.exists(x))
    return next((policy.description.get("sees_boards", False) for policy in stored), True)


@dataclasses.dataclass(frozen=True)
class StoredPolicy:
    """The policy of a checkpoint. Rebuilding it runs no code from the folder."""

    output_dir: str | Path
    description: dict[str, Any]
    arrays: Arrays

    recipe_of = staticmethod(describe_part)

    @staticmethod
    def exists(output_dir: str | Path) -> bool:
        """Whether a folder has a checkpoint."""
        return bool(RunFolder(output_dir, only_policy=True).checkpoints.numbers())

    @classmethod
    def read(cls, output_dir: str | Path, best: bool = False) -> "StoredPolicy":
        """Reads the newest from a run folder, or the one with the best evaluation."""
        folder = RunFolder(output_dir, only_policy=True)
        if best and folder.checkpoints.numbers() and not folder.best_policy.numbers():
            raise RunFolderError(
                f"The run in {output_dir} has not been evaluated, so it has no best policy. Leave "
                "best out, or train with eval_every and with n_eval_episodes above 0."
            )
        _, facts, items = (folder.best_policy if best else folder.checkpoints).load("policy")
        return cls(output_dir, facts["policy"], items["policy"])

    @property
    def both_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """Of observations and of actions."""
        stored = self.description["observation_space"], self.description["action_space"]
        return spaces.rebuild_space(stored[0]), spaces.rebuild_space(stored[1])

    @property
    def is_whole(self) -> bool:
        """Whether it can be rebuilt without any code of the user's."""
        stored = self.description
        parts = [stored["model"], stored["distribution"], *stored["top"]]
        return not any("not_shipped" in part for part in parts)

    @property
    def is_meta_trained(self) -> bool:
        """Whether it is a `MetaPolicy`, which `to_policy` cannot rebuild."""
        return "adaptation" in self.description

    def own(self, part: Literal["policy", "task"]) -> Any:
        """Returns that of `describe_own_parts`, or None if it could not be described."""
        return self.description.get("own", {}).get(part)

    def rebuild(self, recipe: Any, argument: str) -> Any:
        """Returns a part, or raises `UsageError` that asks for it as `load_policy`'s `argument`."""
        if "not_shipped" in recipe:
            raise UsageError(
                f"The {argument} in {self.output_dir} uses {recipe['not_shipped']}, which is your "
                f"own code and so is not stored. Call load_policy(output_dir, {argument}=...) "
                f"with the {argument} that was trained."
            )
        return serialization.rebuild(recipe)

    def actor(
        self,
        paths: tl.Paths,
        model: LayerSource | None = None,
        distribution: Distribution | None = None,
        low_level: TrainedPolicy | None = None,
        top: Sequence[tl.Layer] = (),
    ) -> Actor:
        """Returns the actor, with the parts that are given in place of their recipes."""
        stored = self.description
        distribution = distribution or self.rebuild(stored["distribution"], "distribution")
        model = model or self.rebuild(stored["model"], "model")
        network = self._network(stored, model, distribution, paths, top)
        if "low_level" not in stored:
            return Actor(network, distribution)
        return HierarchicalActor(
            network,
            distribution,
            low_level=low_level.actor if low_level else self._low_level(),
            low_level_space=spaces.rebuild_space(stored["low_level_space"]),
            observation_space=self.both_spaces[0],
            latent_space=spaces.rebuild_space(stored["latent_space"]),
        )

    def filled(self, template: Tree) -> Tree:
        """Returns the stored arrays in the structure of `template`."""
        return fill(template, self.arrays, "Pass the model that this run trained.")

    def to_policy(
        self,
        model: LayerSource | None = None,
        distribution: Distribution | None = None,
        top: Sequence[tl.Layer] = (),
    ) -> TrainedPolicy:
        """Returns a policy that was not meta-trained."""
        actor, both_spaces = (
            self.actor(tl.Paths(), model, distribution, None, top),
            self.both_spaces,
        )
        observations = spaces.blank_observations(both_spaces[0], 1)
        template = jax.eval_shape(actor.init, jax.random.PRNGKey(0), observations)
        return TrainedPolicy(actor, self.filled(template), *both_spaces)

    def _low_level(self) -> Actor:
        stored = self.description["low_level"]
        model, distribution = (
            self.rebuild(stored[k], "low_level") for k in ("model", "distribution")
        )
        return Actor(self._network(stored, model, distribution, tl.Paths(), ()), distribution)

    def _network(
        self,
        stored: dict[str, Any],
        model: LayerSource,
        distribution: Distribution,
        paths: tl.Paths,
        own_top: Sequence[tl.Layer],
    ) -> tl.Network:
        own = list(own_top)
        top = [
            own.pop(0) if own and "not_shipped" in x else self.rebuild(x, "top")
            for x in stored["top"]
        ]
        if own:
            raise UsageError(
                f"The policy in {self.output_dir} has no place for {own[0].name}. Let top have "
                "only the layers of your own that follow the model."
            )
        # With the head on top, the model is only a body.
        is_body = any(isinstance(layer, QHeads) for layer in top)
        arguments: dict[str, Any] = {} if is_body else {"policy_distribution": distribution}
        layer = build_layer("model", model, **arguments)
        for part, horizon in zip(lookbacks(layer), stored.get("horizons", ()), strict=False):
            part.horizon = horizon
        for perception in _perceptions(layer):
            perception.sees_boards = stored.get("sees_boards", False)
        return tl.Network(
            tl.Serial(serialization.rebuild(stored["encoder"]), layer, top), POLICY, paths
        )
