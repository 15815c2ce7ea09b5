"""Finds the points of a sweep that differ only in numbers, and gives them one program.

The trainer is made once more, with those numbers bound in gin as traced arrays. That serves any
setting and any layer of the user's. A number that decides a shape or a branch fails there, and its
values then get a program each.
"""

import contextlib
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gin
import jax

from trax_rl_ext import core
from trax_rl_ext.config import gin_tables, validation
from trax_rl_ext.config.gin_tables import is_shipped
from trax_rl_ext.core import Evaluation, swept
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime import parts, stages
from trax_rl_ext.runtime.population import weights_only
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows.points import Point, forget_traces, in_gin, make_member
from trax_rl_ext.workflows.train import train_rl

_SEED = "seed"
_MOST_EXACT = 2**24

_logger = logging.getLogger(__name__)


class Member(NamedTuple):
    """A point, and the numbers in which it may differ from others of its group."""

    point: Point
    numbers: dict[str, float]
    """By the key in gin, which for one inside a list or a dictionary has `#` and its place."""


class Group(NamedTuple):
    """Points that share their programs."""

    members: list[Member]
    driver: core.Driver
    evaluation: Evaluation | None

    def divide(self, n_runs: int) -> parts.Parts:
        """Returns how many of so many runs train at once, and how their population is made."""
        first = self.members[0].point
        first.configure()
        bytes_each = sum(need.n_held * need.bytes_each for need in first.trainer._memory_needs)
        return parts.divide(self.driver, self.evaluation, n_runs, bytes_each)


def grouped(points: Sequence[Point]) -> list[Group]:
    """Returns the fewest groups. Each is traced, which checks its layers."""
    fractional = {
        key
        for point in points
        for key, value in point.bound.items()
        # This package's settings refuse a traced number where they need a whole one.
        if is_shipped(key) or any(isinstance(leaf, float) for leaf in jax.tree.leaves(value))
    }
    return [x for members in _alike(points, fractional).values() for x in _share(members, set())]


def regrouped(points: Sequence[Point], keys: set[str], earlier: Sequence[Group]) -> list[Group]:
    """Returns groups that have the programs of earlier ones wherever those serve.

    New programs take these keys, and any seed, as arrays if they can, and so serve later values.
    """
    groups, waiting = [], _alike(points, keys)
    for group in earlier:
        first, arrays = group.members[0]
        outline, numbers = _take_apart(first, keys)
        fixed = {name: x for name, x in numbers.items() if name not in arrays}.items()
        others = waiting.get(outline, [])
        if fitting := [x for x in others if fixed <= x.numbers.items()]:
            groups.append(group._replace(members=_keeping(fitting, list(arrays))))
            others[:] = [x for x in others if not fixed <= x.numbers.items()]
    for members in filter(None, waiting.values()):
        groups += _share(members, set(members[0].numbers))
    return groups


def _alike(points: Iterable[Point], fractional: set[str]) -> dict[Hashable, list[Member]]:
    alike: dict[Hashable, list[Member]] = {}
    for point in points:
        outline, numbers = _take_apart(point, fractional)
        alike.setdefault(outline, []).append(Member(point, numbers))
    return alike


def _take_apart(point: Point, fractional: set[str]) -> tuple[Hashable, dict[str, float]]:
    """Returns all that is not such a number, and the numbers."""
    seed = point.runs[0][0]
    # A float too, since traced integers would wrap around where Python's do not.
    numbers = {_SEED: float(seed)} if point.sees_seed else {}
    outline: list[Any] = [seed if point.sees_seed and seed > _MOST_EXACT else None]
    for key, value in point.bound.items():
        leaves, layout = jax.tree.flatten(value)
        outline.append(layout)
        for name, leaf in zip(_names(key, len(leaves)), leaves, strict=True):
            if type(leaf) in (int, float) and key in fractional - point.read_later:
                numbers[name], leaf = float(leaf), None
            outline.append(repr(leaf))
    return tuple(outline), numbers


def _share(members: list[Member], wanted: set[str]) -> list[Group]:
    """`wanted` numbers become arrays even where all have the same, and even on the host."""
    first = members[0]
    first.point.configure()
    forget_traces(list(first.point.bound))
    names = [
        name
        for name, number in first.numbers.items()
        if name in wanted or any(x.numbers[name] != number for x in members)
    ]
    if not names:
        trainer = first.point.trainer
        trainer._check()
        is_stacked = parts.stacks_runs(trainer._driver, sum(len(x.point.runs) for x in members))
        return [
            Group(_keeping(members, []), trainer._driver, trainer.compiled_evaluation(is_stacked))
        ]
    # Its time goes into the host's work, so only a search has enough points to gain.
    if first.point.trainer._driver.epoch is None and (unfit := _unfit(first.point, names, wanted)):
        return _split(members, unfit[0], wanted)
    first.point.trainer._check_parts()
    if isinstance(outcome := _attempt(members, names), Group):
        return [outcome]
    alone = ((name, _attempt(members, [name])) for name in names[:-1])
    culprit, reason = next((x for x in alone if not isinstance(x[1], Group)), (names[-1], outcome))
    groups = _split(members, culprit, wanted)
    _logger.info("Each value of %s is compiled apart, since it is not only computed with.", culprit)
    _logger.debug("As an array, it gave: %s", reason)
    return groups


def _unfit(point: Point, names: Sequence[str], wanted: set[str]) -> list[str]:
    """Returns the numbers that are to stay plain where the environments are on the host."""
    if not wanted:
        return list(names)
    make_task: Any = gin.get_bindings(train_rl).get("task") or RLTask
    with gin_tables.unrecorded():
        make_member(point.runs[0][0], point.runs)
        read = stages.unfit_for_host(point.bound, make_task)
    return [name for name in names if name.partition("#")[0] in read]


def _split(members: list[Member], name: str, wanted: set[str]) -> list[Group]:
    by_value: dict[float, list[Member]] = {}
    for member in members:
        by_value.setdefault(member.numbers[name], []).append(member)
    return [group for share in by_value.values() for group in _share(share, wanted - {name})]


def _attempt(members: list[Member], names: Sequence[str]) -> Group | Exception:
    """Traces the programs with these numbers as arrays."""
    members = _keeping(members, names)
    point, example = members[0]

    def use(numbers: Mapping[str, Any], function: Callable[[Trainer], Any]) -> Any:
        with _made_with(point, numbers) as trainer:
            return function(trainer)

    def use_driver(numbers: Mapping[str, Any], function: Callable[[core.Driver], Any]) -> Any:
        return use(numbers, lambda trainer: function(trainer._driver))

    evaluation = point.trainer.compiled_evaluation(is_batched=True)
    try:
        driver = swept.swept(point.trainer._driver, use_driver, example)
        programs = [driver.traced_init, swept.traced_learning(driver)]
        if evaluation is not None:

            @jax.jit
            def play(state: core.TrainState, starts: Any) -> Any:
                def play_with(trainer: Any) -> Any:
                    return trainer.compiled_evaluation(is_batched=True).play(state, starts)

                return use(state.hyperparams, play_with)

            evaluation = evaluation._replace(play=play)
            programs.append(play.trace(weights_only(driver.signature), evaluation.starts(0)))
        if any(len(x.jaxpr.in_avals) > x.in_tree.num_leaves for x in programs):
            raise UsageError("A cache has brought a traced number from one trace into another.")
    except Exception as error:  # A true mistake shows again once the numbers are plain.
        forget_traces(list(point.bound))
        return error
    return Group(members, driver, evaluation)


@contextlib.contextmanager
def _made_with(point: Point, numbers: Mapping[str, Any]) -> Iterator[Trainer]:
    """Yields the point's trainer with other numbers, which stay bound while it is traced."""
    keys = [key for key in point.bound if any(x.partition("#")[0] == key for x in numbers)]
    point.configure()
    try:
        for key in keys:
            leaves, layout = jax.tree.flatten(point.bound[key])
            replaced = map(numbers.get, _names(key, len(leaves)), leaves)
            gin.bind_parameter(in_gin(key), jax.tree.unflatten(layout, replaced))
        with jax.ensure_compile_time_eval():  # What follows from no such number stays plain.
            trainer = make_member(numbers.get(_SEED, point.runs[0][0]), point.runs)
        gin_tables.forget_supplied()
        yield trainer
        if any(map(validation.is_supplied, keys)):
            raise UsageError("It is read again later, perhaps by a function that is traced once.")
    finally:
        gin_tables.forget_singletons()
        gin_tables.forget_supplied()
        for key in keys:
            gin.bind_parameter(in_gin(key), point.bound[key])


def _names(key: str, n_leaves: int) -> list[str]:
    return [key] if n_leaves == 1 else [f"{key}#{place}" for place in range(n_leaves)]


def _keeping(members: Iterable[Member], names: Sequence[str]) -> list[Member]:
    return [Member(point, {name: numbers[name] for name in names}) for point, numbers in members]
