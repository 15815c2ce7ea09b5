"""`Fields`: a batch, and all that terms can read of it by name."""

import contextlib
import difflib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.buffers import Batch
from trax_rl_ext.core import pieces
from trax_rl_ext.core.field_inputs import seen_by
from trax_rl_ext.core.state import TrainState, derive_key
from trax_rl_ext.core.user_code import blaming
from trax_rl_ext.errors import UsageError, suggestion
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.layers.frame import Collection, Mode
from trax_rl_ext.layers.network import Result
from trax_rl_ext.layers.noisy import noisy_paths, with_noise
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory, next_priors

Derivations = Mapping[str, Callable[["Fields"], Tree]]
"""By a field's name, the function that computes it from the others."""


class Changed(NamedTuple):
    """A field that `Algorithm.with_changes` has given an update, and any that it had before."""

    derive: Callable[["Fields"], Tree]
    earlier: Callable[["Fields"], Tree] | None

    def __call__(self, fields: "Fields") -> Tree:
        return self.derive(fields)


class Context(NamedTuple):
    """All that terms are evaluated on."""

    variables: tl.Variables
    batch: Batch
    key: Array
    target_weights: Mapping[str, Tree] = {}
    n_interactions: Array | float = 0.0
    """Where the schedules of the terms' weights stand."""
    extras: Mapping[str, Tree] = {}
    reward_scale: Array | float = 1.0

    @classmethod
    def of(cls, state: TrainState, batch: Batch, key: Array) -> "Context":
        """Returns that of a batch, at this point of training."""
        parts = state.target_weights, state.n_interactions, state.extras, state.returns.reward_scale
        return cls(state.variables, batch, key, *parts)

    def weights_at(self, paths: frozenset[str]) -> Collection:
        """Returns the weights of the layers with these paths."""
        return self.variables.at(paths).weights

    def using(self, weights: Collection) -> "Context":
        """Returns the context with some of its weights replaced."""
        variables = self.variables._replace(weights=self.variables.weights | weights)
        return self._replace(variables=variables)


class Fields:
    """A batch, and what can be derived from it. A field is computed when it is first read.

    A derived field replaces a stored one of its name. While it is computed, that name means what
    it replaces. Names that begin with an underscore are not offered to extra terms.
    """

    def __init__(self, context: Context, derivations: Derivations, mode: Mode | None) -> None:
        """With `mode` None, networks create the variables that they lack."""
        self.variables = context.variables
        self._context = context
        self._values = {k: v for k, v in context.batch.items() if k not in derivations}
        self._derivations = derivations
        self._mode = mode
        self._results: dict[tl.Network, Result] = {}
        self._under_way: list[tuple[str, Callable[[Fields], Tree]]] = []
        self.with_gradients: set[tl.Network] = set()
        """The networks that have run so far in a way that lets a gradient reach their weights."""

    @classmethod
    def of(cls, state: TrainState, rows: Trajectory, fields: Derivations | None = None) -> "Fields":
        """Returns those of whole rows, as `process` and `prepare` get them. They change nothing."""
        return cls(Context.of(state, rows.fields(), state.key_for("fields")), fields or {}, "eval")

    def __getitem__(self, name: str) -> Tree:
        names = [name for name, _ in self._under_way]
        if names[-1:] == [name]:
            return self._replaced(*self._under_way[-1])
        if name not in self._values:
            if name not in self._derivations:
                known = self._public_names
                raise UsageError(
                    f"there is no field {name!r}.{suggestion(name, known)} The fields of this "
                    f"update are: {', '.join(known)}. RLTask.info_keys adds entries of the info."
                )
            if name in names:
                circle = " reads ".join(map(repr, [*names[names.index(name) :], name]))
                raise UsageError(f"the field {circle}. Break that circle.")
            self._values[name] = self._derived(name, self._derivations[name])
        return self._values[name]

    def stored(self, name: str, default: Tree = None) -> Tree:
        """Returns a field as the batch has it, or `default` if it has none."""
        return self._context.batch.get(name, default)

    def refuse_idle_changes(self) -> None:
        """Raises `UsageError` if a field that was meant to replace another has not been read."""
        for name, derive in self._derivations.items():
            if not isinstance(derive, Changed) or name in self._values:
                continue
            read = [x for x in self._derivations if x in self._values and x[0] != "_"]
            if derive.earlier or name in self._context.batch:
                raise UsageError(
                    f"No term reads the field {name!r}, so replacing it would change nothing. "
                    f"Replace one of those that they read: {', '.join(sorted(read))}."
                )
            if nearest := difflib.get_close_matches(name, read, n=1, cutoff=0.9):
                raise UsageError(f"No term reads the field {name!r}. Did you mean {nearest[0]!r}?")

    @property
    def extras(self) -> Mapping[str, Tree]:
        """The algorithm's own state, `TrainState.extras`."""
        return self._context.extras

    @property
    def reward_scale(self) -> Array | float:
        """The root mean square of the discounted return so far."""
        return self._context.reward_scale

    def public(self) -> dict[str, Tree]:
        """Returns all that a term can read. A field that this model cannot give is left out."""
        found = {}
        for name in self._public_names:
            with contextlib.suppress(UsageError):
                found[name] = self[name]
        return found

    def key_for(self, purpose: str) -> Array:
        """Returns this batch's key for one purpose."""
        return derive_key(self._context.key, purpose)

    def for_each_step(self, scalar: Any) -> Array:
        """Returns a number as a field, [B, T]."""
        return jnp.full(self["mask"].shape, scalar)

    def ahead(self, function: Callable[["Fields"], Tree]) -> Tree:
        """Returns a function of the observations that each step's target bootstraps from.

        It gets those as `observations`, and returns [B, T, ...]. They are the next ones, unless
        the buffer counts several rewards.
        """
        if "_ahead" in self._values:
            batch, times = self["_ahead"], self["_ahead_times"]
        elif self._values.get("_memory"):
            raise UsageError(
                "a network has memory, which cannot skip to the next observations. Use a buffer "
                "that keeps sequences with their successors, such as Tape or Segments."
            )
        else:
            starts = jnp.zeros_like(self["starts"])
            batch = {"observations": self["next_observations"], "starts": starts, "mask": ~starts}
            batch |= next_priors(self._context.batch)
            times = None
        values = function(self._on(batch, self.key_for("_ahead")))
        if times is None:
            return values
        return jax.tree.map(
            lambda x: jnp.take_along_axis(x, jnp.expand_dims(times, range(2, x.ndim)), axis=1),
            values,
        )

    def beside_next(self, function: Callable[["Fields"], Tree], **more: Tree) -> tuple[Tree, Tree]:
        """Returns a function of the observations and the next ones as one batch, in its two halves.

        Each of `more` is a pair, for the two halves of a further field. A network that the function
        runs with `result_of` keeps its new state.
        """
        priors = {k: (self[k], x) for k, x in next_priors(self._context.batch).items()}
        pairs = (
            priors
            | more
            | {
                "observations": (self["observations"], self["next_observations"]),
                "mask": (self["mask"],) * 2,
                "starts": (self["starts"], jnp.zeros_like(self["starts"])),
            }
        )
        batch = {k: jax.tree.map(lambda *x: jnp.concatenate(x), *pair) for k, pair in pairs.items()}
        both = self._on(batch, self._context.key)
        values, n_rows = function(both), len(self["mask"])
        self.variables = both.variables
        return shapes.index(values, slice(n_rows)), shapes.index(values, slice(n_rows, None))

    def result_of(self, network: tl.Network, *more: Array) -> Result:
        """Runs a network on the observations, once: `more` inputs must always be the same."""
        if network not in self._results:
            inputs = from_stack((seen_by(network, self.__getitem__), *more))
            self._results[network] = self.call(network, inputs, is_by_rows=True)
        return self._results[network]

    def frozen(self, network: tl.Network, *more: Array) -> Result:
        """Runs a network as in evaluation. A gradient reaches `more` inputs, but no weight."""
        return self._with_weights(
            jax.lax.stop_gradient(self.variables.weights), network, more, "frozen"
        )

    def target(self, network: tl.Network, *more: Array, mode: Mode = "eval") -> Result:
        """Runs a network with the weights of its target network. It keeps no new state."""
        wanted = self.variables.at(network.paths).weights.keys()
        if not wanted <= self._context.target_weights.keys():
            raise UsageError(
                f"{network.name} has no target network. Give an update "
                "targets=TargetNetworks([...]) with it."
            )
        return self._with_weights(self._context.target_weights, network, more, "target", mode)

    def call(self, network: tl.Network, inputs: Any = (), is_by_rows: bool = False) -> Result:
        """Runs a network from the memory at the batch's first step, and keeps its new state.

        One that treats each row by itself, as a model does, can take a large batch in pieces.
        """
        (variables, steps), key = self._start(), self._context.key
        self.with_gradients.add(network)
        if self._mode is None:
            result = network.init(variables, inputs, key, steps)
        elif is_by_rows:
            result = pieces.over_batch(network, variables, inputs, key, self._mode, steps)
        else:
            result = network.apply(variables, inputs, key, self._mode, steps)
        self.variables = result.variables._replace(memory={})
        return result

    @property
    def _public_names(self) -> list[str]:
        return sorted(name for name in {*self._values, *self._derivations} if name[0] != "_")

    def _derived(self, name: str, derive: Callable[["Fields"], Tree]) -> Tree:
        self._under_way.append((name, derive))
        try:
            with blaming(f"the field {name!r}"):
                return derive(self)
        finally:
            self._under_way.pop()

    def _replaced(self, name: str, derive: Callable[["Fields"], Tree]) -> Tree:
        if isinstance(derive, Changed) and derive.earlier:
            return self._derived(name, derive.earlier)
        if name not in self._context.batch:
            raise UsageError(f"the field {name!r} reads itself, but replaces none of that name.")
        return self._context.batch[name]

    def _on(self, batch: Batch, key: Array) -> "Fields":
        context = self._context._replace(variables=self.variables, batch=batch, key=key)
        other = Fields(context, {}, self._mode)
        other.with_gradients = self.with_gradients
        return other

    def _with_weights(
        self,
        weights: Tree,
        network: tl.Network,
        more: tuple[Array, ...],
        purpose: str,
        mode: Mode = "eval",
    ) -> Result:
        variables, steps = self._start()
        inputs = from_stack((seen_by(network, self.__getitem__), *more))
        variables, key = variables._replace(weights=weights), jax.random.PRNGKey(0)
        if paths := noisy_paths(network):  # Each pass has noise of its own.
            variables, key = with_noise(variables, paths), self.key_for(f"noise when {purpose}")
        return pieces.over_batch(network, variables, inputs, key, mode, steps)

    def _start(self) -> tuple[tl.Variables, tl.Steps]:
        memory = jax.tree.map(lambda x: x[:, 0], self._values.get("_memory", {}))
        return self.variables._replace(memory=memory), tl.Steps(self["mask"] != 0, self["starts"])
