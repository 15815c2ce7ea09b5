"""Networks that read what came with each observation in its info, as a privileged critic does."""

from collections.abc import Callable, Collection, Mapping, Sequence

from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.shapes import Tree
from trax_rl_ext.trajectory import PRIOR

_ALWAYS = ("observations", "actions")


class InfoMissing(UsageError):
    """A network that reads infos was run where there are only observations."""


class OnFields(tl.Network):
    """Its first input is not the observations, but a dictionary of the fields with these names."""

    def __init__(self, layer: tl.Layer, name: str, paths: tl.Paths, names: Sequence[str]) -> None:
        super().__init__(layer, name, paths)
        self.names = names


def seen_by(network: tl.Network, read: Callable[[str], Tree]) -> Tree:
    """Returns a network's first input, given the function from a name to its field or None."""
    if not isinstance(network, OnFields):
        return read("observations")
    fields = {name: read(name) for name in network.names}
    for name in (name for name, field in fields.items() if field is None):
        raise InfoMissing(
            f"The network {network.name!r} reads {name!r} from the environment's infos, which "
            "observations alone do not give. See its values on real steps with sample_fields."
        )
    return fields


def names_read(setting: str, model: tl.Layer, offered: Collection[str]) -> list[str]:
    """Returns the fields that a model's first layer asks for, unless it needs no infos."""
    while isinstance(model, tl.Serial) and model.sublayers:
        model = model.sublayers[0]
    names = [name for name in model.input_names or () if name != "actions"]
    priors = [name for name in offered if name.startswith(PRIOR)]
    # The arguments of an `Fn` have names whether or not they mean fields.
    if not (isinstance(model, tl.Select) or set(names) & set(priors)):
        return []
    for name in (name for name in names if name not in (*_ALWAYS, *priors)):
        key = name.removeprefix(PRIOR)
        raise UsageError(
            f"{setting} reads {name!r}, but can read only {', '.join([*_ALWAYS, *priors])}. To "
            f"read {PRIOR + key!r}, which is info[{key!r}] as it came with each observation, put "
            f"{key!r} in RLTask.info_keys, and have the environment's reset return it too."
        )
    if "actions" in (model.input_names or ())[:-1]:
        raise UsageError(f"{setting} must name 'actions' last.")
    return [] if names == ["observations"] else names


def Encoders(encoders: Mapping[str, tl.Layer]) -> tl.Layer:
    """Maps a dictionary of fields to each one's encoding, in the order of `encoders`."""
    unpack = tl.Fn(
        "Unpack", lambda fields: from_stack([fields[k] for k in encoders]), len(encoders)
    )
    layers = list(encoders.values())
    return tl.Serial(unpack, tl.Parallel(*layers) if layers[1:] else layers, name="Encoders")
