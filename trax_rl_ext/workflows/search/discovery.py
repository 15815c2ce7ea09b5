"""`discover`: learns the weights of a loss from the returns of the agents that it trains."""

import functools
import os
import sys
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import optax

from trax_rl_ext.checks import Positive, Size, checked
from trax_rl_ext.config import loading
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.records.arrays import fill
from trax_rl_ext.records.search_folder import SearchFolder
from trax_rl_ext.workflows import sweeps
from trax_rl_ext.workflows.points import refuse_idle_sweeps, saying_each_thing_once
from trax_rl_ext.workflows.search import loss_weights
from trax_rl_ext.workflows.search.arena import Arena, Entrant
from trax_rl_ext.workflows.search.conclusion import SearchResult, conclude, own_seeds
from trax_rl_ext.workflows.search.evolution import Strategy
from trax_rl_ext.workflows.search.subjects import described
from trax_rl_ext.workflows.sweeps import Choice


@gin.configurable(denylist=["output_dir", "seed"])
@checked
def discover(
    output_dir: str | os.PathLike[str],
    n_generations: Size = 50,
    n_members: Size = 32,
    noise: Positive = 0.04,
    learning_rate: Positive = 0.01,
    *,
    sweep: Sequence[str] = (),
    seed: int = 0,
    n_seeds: Size = 1,
    n_fresh_seeds: Size = 32,
) -> SearchResult:
    """Evolves the weights of the config's `losses.Learned`, or resumes that in `output_dir`.

    If the config has no such layer, one around `losses.DriftLoss` becomes PPO's `surrogate_loss`.

    Args:
        output_dir: gets `best.gin`, `loss.npz`, and the runs that test the loss.
        n_generations: steps of the evolution strategy.
        n_members: losses in each, in pairs that change the weights in opposite ways.
        noise: the standard deviation of those changes.
        learning_rate: of Adam, which takes the steps.
        sweep: bindings to lists, such as "RLTask.env = [...]", each point of which is a task.
        seed: decides the whole search, and is the first of the fresh ones.
        n_seeds: runs for each member on each task. A generation's members have the same seeds.
        n_fresh_seeds: on how many the learned loss and the first one are trained at the end.
    """
    if n_members % 2:
        raise UsageError(f"discover.n_members must be even, to make pairs, but is {n_members}.")
    sweep = list(map(loading.translated, [sweep] if isinstance(sweep, str) else sweep))
    tasks = sweeps.choices(sweep, n_members * n_seeds)
    seeds = own_seeds(seed, n_generations * n_seeds, n_fresh_seeds)
    strategy = Strategy(n_members, noise, optax.adam(learning_rate))
    arguments: dict[str, Any] = {"n_generations": n_generations, "n_members": n_members}
    arguments |= {"noise": noise, "learning_rate": learning_rate}
    arguments |= {"tasks": [task.bindings for task in tasks]}
    arguments |= {"seed": seed, "n_seeds": n_seeds, "n_fresh_seeds": n_fresh_seeds}
    with loading.variations() as vary, saying_each_thing_once():
        arena = Arena(vary)
        loss = loss_weights.find(arena, tasks, seeds[:1])
        choices = [Choice(loss.added | task.values) for task in tasks]
        made, subjects = [], []
        for choice in choices:
            made += arena.points([choice], seeds[:1])
            subjects.append(described(made[-1]))
        refuse_idle_sweeps(made)
        with SearchFolder(output_dir).opened("discover", arguments, subjects) as folder:
            by_generation = [seeds[i : i + n_seeds] for i in range(0, len(seeds), n_seeds)]
            best = _evolve(strategy, loss, arena, choices, by_generation, folder)
            folder.write_loss(loss.arrays(best))
            folder.note(shapes={"start": loss.shape(loss.first), "best": loss.shape(best)})
            variants = loss.choice(loss.first), loss.choice(best)
            return conclude(folder, vary, *variants, range(seed, seed + n_fresh_seeds), sweep)


def _evolve(
    strategy: Strategy,
    loss: loss_weights.Evolving,
    arena: Arena,
    tasks: Sequence[Choice],
    seeds: Sequence[range],
    folder: SearchFolder,
) -> np.ndarray:
    """Returns the mean after a generation for each item of `seeds`."""
    mean, slots = loss.first, strategy.optimizer.init(loss.first)
    history, stored = folder.last_round()
    if history:
        mean, slots = fill((mean, slots), stored["strategy"], "Give a new output_dir.")
    for number in range(len(history), len(seeds)):
        rng = np.random.default_rng(seeds[number][0])
        directions = strategy.directions(loss.first.size, rng)
        entrants = [
            Entrant(f"Member {i}", task, seed, adjust=functools.partial(loss.placed, weights))
            for i, weights in enumerate(mean + strategy.noise * directions)
            for task in tasks
            for seed in seeds[number]
        ]
        returns = np.array([x.eval_return for x in arena.train(entrants)], float)
        if np.isnan(returns).all():
            raise TrainingError(
                f"All runs of generation {number + 1} have diverged. Check that the config trains, "
                "and lower discover.noise."
            )
        mean, slots = strategy.step(
            mean, slots, directions, returns.reshape(strategy.n_members, -1)
        )
        by_task = np.ma.masked_invalid(returns.reshape(strategy.n_members, len(tasks), -1))
        means = by_task.mean(axis=(0, 2)).tolist()
        history.append({"returns": means, "n_diverged": int(np.isnan(returns).sum())})
        folder.save_round(history, {"strategy": (mean, slots)})
        listed = " and ".join("none" if x is None else f"{x:.5g}" for x in means)
        print(f"Generation {number + 1} of {len(seeds)}: mean return {listed}.", file=sys.stderr)
    return mean
