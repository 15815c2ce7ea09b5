"""Finds hooks of a user's trainer that nothing would call."""

import difflib
from collections.abc import Collection, Mapping, Set

from trax_rl_ext.errors import UsageError
from trax_rl_ext.records import fingerprints, members
from trax_rl_ext.records.own_code import is_own

_HOOKS = (
    "policy_loss_given_log_probs",
    "policy_loss",
    "policy_metrics",
    "policy_inputs",
    "joint_loss",
)
_LOOP_METHODS = ("train_epoch", "batches_stream", "policy_batches_stream", "value_batches_stream")
_LAYER_BUILDERS = {"Fn", ".Fn", "Serial", ".Serial", ".losses", "losses"}


def refuse_idle_overrides(cls: type, more_names: Collection[str] = ()) -> None:
    """Raises `UsageError` if a subclass has a hook, or a method of Trax's, that nothing calls."""
    shipped = next(c for c in cls.__mro__ if c.__module__.startswith("trax_rl_ext."))
    if shipped is cls:
        return
    offered = [hook for hook in _HOOKS if getattr(shipped, hook, None) is not None]
    advice = f"Override {' or '.join(offered)}, or pass" if offered else "Pass"
    for name in (*_HOOKS, *_LOOP_METHODS, *more_names):
        own = getattr(cls, name, None)
        if own is not getattr(shipped, name, None) and name not in offered:
            raise _idle(cls, name, f"{shipped.__name__} never calls it. {advice} extra_losses")
    written = {name: owner for owner in cls.__mro__[::-1] if is_own(owner) for name in vars(owner)}
    read = fingerprints.reach(cls).usage.read
    for name, owner in written.items():
        if name in offered:
            _refuse_hidden(cls, name, written, read)
        elif read.isdisjoint([f".{name}", "getattr"]) and not hasattr(shipped, name):
            is_like_a_hook = name.endswith("_loss") or difflib.get_close_matches(name, _HOOKS)
            member = vars(owner)[name]
            is_called_outside = isinstance(member, staticmethod | classmethod)
            makes_layer = _LAYER_BUILDERS & members.read_by(member)
            if is_like_a_hook and makes_layer and not is_called_outside:
                raise _idle(cls, name, f"nothing calls it. {advice} extra_losses")


def _refuse_hidden(cls: type, hook: str, written: Mapping[str, type], read: Set[str]) -> None:
    """Raises `UsageError` if another class's hook, or an outer hook, takes this one's place."""
    owner = written[hook]
    winner = next(base for base in cls.__mro__ if hook in vars(base))
    if not is_own(winner):
        cause = (
            f"that of {winner.__name__} comes first. List {owner.__name__} first among the bases"
        )
        raise _idle(owner, hook, cause)
    outer = written.get("policy_loss")
    is_inner = hook == "policy_loss_given_log_probs" and outer and issubclass(owner, outer)
    if is_inner and read.isdisjoint([f".{hook}", ".policy_loss", "getattr"]):
        raise _idle(owner, hook, "your policy_loss never calls it. Use it there, or remove one")


def _idle(cls: type, name: str, cause_and_fix: str) -> UsageError:
    return UsageError(f"{cls.__name__}.{name} would have no effect, since {cause_and_fix}.")
