"""Starts a trainer from the weights of another run."""

import logging
from collections.abc import Sequence
from typing import Protocol

import jax
import numpy as np

from trax_rl_ext import core
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records.arrays import fill, named_arrays
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.stored_policy import describe_part

_logger = logging.getLogger(__name__)


class Format(Protocol):
    """The folders that another library writes."""

    package: str

    def holds(self, folder: str) -> bool:
        """Whether this is one."""

    def read(
        self, folder: str, networks: Sequence[tl.Network], variables: tl.Variables
    ) -> tl.Variables:
        """Returns `variables` with the stored ones. The first network is the one that acts."""


FORMATS: list[Format] = []


def foreign_format(folder: str) -> Format | None:
    """Returns the format of a folder that another library wrote."""
    return next((candidate for candidate in FORMATS if candidate.holds(folder)), None)


def refuse_foreign(output_dir: str) -> None:
    """Raises `RunFolderError` if training there would change another library's folder."""
    if foreign := foreign_format(output_dir):
        raise RunFolderError(
            f"{output_dir} was written by {foreign.package}, and is never changed. To go on from "
            f"its weights, give a new output_dir and set init_from = {output_dir!r} (in gin: "
            "train_rl.init_from)."
        )


def started_from(folder: str, algorithm: core.Algorithm, state: core.TrainState) -> core.TrainState:
    """Returns `state` with the folder's policy, and with its critics if they fit."""
    if jax.tree.leaves(state.initializations):
        raise RunFolderError("init_from has one set of weights. Set n_initializations = 1.")
    actor, foreign = algorithm.actor, foreign_format(folder)
    if foreign:
        variables = foreign.read(folder, actor.networks, state.variables)
    else:
        variables = _read(folder, actor, state.variables)
    # Real copies, since an array cannot be donated twice.
    targets = {
        path: jax.tree.map(np.array, variables.weights[path]) for path in state.target_weights
    }
    return state._replace(variables=variables, target_weights=targets)


def _read(folder: str, actor: core.Actor, variables: tl.Variables) -> tl.Variables:
    _, facts, items = RunFolder(folder).checkpoints.load("state")
    stored = {name.removeprefix("variables:"): array for name, array in items["state"].items()}

    def with_stored(network: tl.Network) -> tl.Variables:
        wanted = variables.at(network.paths)
        # With all that is stored under its name, a layer that this network lacks is noticed too.
        own = tuple(f"{kind}:{network.path_of(network.layer)}/" for kind in ("weights", "state"))
        names = named_arrays(wanted)
        present = {k: v for k, v in stored.items() if k in names or k.startswith(own)}
        found = fill(wanted, present, f"Give init_from a run with this model, not {folder}.")
        return tl.Variables(variables.weights | found.weights, variables.state | found.state, {})

    variables = with_stored(actor.network)
    for critic in actor.networks[1:]:
        try:
            variables = with_stored(critic)
        except RunFolderError:
            _logger.warning("%s has no critic like this trainer's, which starts anew.", folder)
            break
    ours = {"model": actor.model, "distribution": actor.distribution}
    for name, part in ours.items():
        if describe_part(part) != facts["policy"][name]:
            _logger.warning(
                "The %s in %s differs from this trainer's. Its weights fit, but may act otherwise.",
                name,
                folder,
            )
            break
    return variables
