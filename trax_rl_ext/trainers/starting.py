"""Starts a trainer from the weights of another run."""

import logging
from collections.abc import Sequence
from typing import Protocol

import jax
import numpy as np

from trax_rl_ext import engine
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.policy import variables_at
from trax_rl_ext.records.arrays import fill, named_arrays
from trax_rl_ext.records.folder import RunFolder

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


def started_from(
    folder: str, learner: engine.Learner, state: engine.TrainState
) -> engine.TrainState:
    """Returns `state` with the folder's policy, and with its critics if they fit."""
    if jax.tree.leaves(state.initializations):
        raise RunFolderError("init_from has one set of weights. Set n_initializations = 1.")
    actor, foreign = learner.actor, foreign_format(folder)
    variables = (foreign.read if foreign else _read)(folder, actor.networks, state.variables)
    # Real copies, since an array cannot be donated twice.
    targets = {
        path: jax.tree.map(np.array, variables.weights[path]) for path in state.target_weights
    }
    return state._replace(variables=variables, target_weights=targets)


def _read(folder: str, networks: Sequence[tl.Network], variables: tl.Variables) -> tl.Variables:
    stored = RunFolder(folder).checkpoints.load("state").items["state"]
    stored = {name.removeprefix("variables:"): array for name, array in stored.items()}
    for network in networks:
        wanted = variables_at(network.paths, variables)
        present = {name: stored[name] for name in named_arrays(wanted) if name in stored}
        try:
            found = fill(wanted, present, f"Give init_from a run with this model, not {folder}.")
        except RunFolderError:
            if network is networks[0]:
                raise
            _logger.warning("%s has no critic like this trainer's, which starts anew.", folder)
            break
        variables = tl.Variables(variables.weights | found.weights, variables.state | found.state)
    return variables._replace(memory={})
