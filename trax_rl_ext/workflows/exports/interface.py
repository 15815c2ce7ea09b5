"""An export's inputs and outputs, and the description of them that it carries."""

import dataclasses
import importlib.metadata
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.spaces import nests

PRODUCER = "trax_rl_ext"
STARTS = "starts"
NEXT = "next_"
"""Before the name of an input of memory, it names the output to pass there at the next step."""


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output. Its arrays are [batch, *shape]."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    meaning: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, ['batch', *self.shape]))}]"


@dataclasses.dataclass(frozen=True)
class Interface:
    """All that a program which runs an export has to know."""

    observed_space: spaces.Space
    action_space: spaces.Space
    memory: tuple[Port, ...]
    reads_starts: bool

    @property
    def observations(self) -> list[Port]:
        """An input for each array in an observation."""
        return _ports("observation", spaces.unmasked(self.observed_space))

    @property
    def masks(self) -> list[Port]:
        """The input of the action mask, if there is one beside the observation."""
        space = self.observed_space
        if not (isinstance(space, spaces.Masked) and space.is_apart):
            return []
        meaning = f"Which options of each discrete action are allowed: {space.place}."
        return [Port(spaces.MASK, (sum(space.sizes),), np.dtype(bool), meaning)]

    @property
    def actions(self) -> list[Port]:
        """An output for each array in an action."""
        return _ports("action", self.action_space)

    @property
    def inputs(self) -> list[Port]:
        """In the export's order."""
        starts = Port(STARTS, (), np.dtype(bool), "Whether this step is its episode's first.")
        return [*self.observations, *self.masks, *[starts] * self.reads_starts, *self.memory]

    @property
    def outputs(self) -> list[Port]:
        """In the export's order."""
        return self.actions + [
            Port(NEXT + x.name, x.shape, x.dtype, f"To pass as {x.name} at the next step.")
            for x in self.memory
        ]

    @property
    def usage(self) -> str:
        """How to run the export, in words."""
        text = "Maps a batch of raw observations to greedy actions, each row by itself."
        if self.reads_starts:
            text += f" Set {STARTS} to true in the rows that begin an episode, and else to false."
        if self.memory:
            text += (
                f" At first pass zeros for each memory_N, and from then on the last {NEXT}memory_N."
                f" Where {STARTS} is true, memory is forgotten, so it needs no clearing."
            )
        return text

    def to_json(self, **more: Any) -> str:
        """Returns the description that an export carries."""

        def described(ports: Sequence[Port]) -> list[dict[str, Any]]:
            return [dataclasses.asdict(port) | {"dtype": str(port.dtype)} for port in ports]

        versions = (found.version for found in importlib.metadata.distributions(name=PRODUCER))
        description = {
            "producer": PRODUCER,
            "version": next(versions, None),
            "usage": self.usage,
            "inputs": described(self.inputs),
            "outputs": described(self.outputs),
            "observation_space": spaces.describe_space(spaces.unmasked(self.observed_space)),
            "action_space": spaces.describe_space(self.action_space),
        }
        return json.dumps(description | more, indent=2)


def _ports(root: str, space: spaces.Space) -> list[Port]:
    ports: dict[str, Port] = {}
    for keys, leaf in zip(_key_paths(space), spaces.leaves(space), strict=True):
        # TensorFlow would change any other characters, and both formats have the same names.
        name = re.sub("[^a-z0-9]", "_", "_".join(map(str, [root, *keys])).lower())
        while name in ports or name == spaces.MASK:
            name += "_"
        place = root + "".join(f"[{key!r}]" for key in keys)
        ports[name] = Port(name, leaf.shape, leaf.dtype, f"The environment's {place}.")
    return list(ports.values())


def _key_paths(space: spaces.Space) -> Iterator[tuple[Any, ...]]:
    if isinstance(space, spaces.ARRAY_SPACES):
        yield ()
    else:
        for key, part in nests.parts(space).items():
            yield from ((key, *rest) for rest in _key_paths(part))
