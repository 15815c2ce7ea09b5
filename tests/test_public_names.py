"""The public names, their arguments and their defaults are a promise, kept in `public_names.txt`.

A line there may be added or extended, but never taken back. To write the file anew, run
`python -m tests.test_public_names > tests/public_names.txt`.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import gin
from jax import Array

import trax_rl_command
import trax_rl_ext as rl

ROOT = Path(__file__).parent.parent

# Users get these from the package, so how they are made is no promise.
NOT_CALLED = (Exception, dict, rl.TrainedPolicy, rl.StoredPolicy, rl.spaces.Masked)
NOT_CALLED += (rl.core.Builder, rl.core.Fields, rl.core.TrainState, rl.core.Trajectory)
# A subclass has its bases' too.
MEMBERS = {
    "MetaPolicy": "adapt evaluate_adaptation",
    "RLTask": "make_env sample",
    "TrainedPolicy": "act reset weights",
    "buffers.Batches": "plan take",
    "buffers.Buffer": "add batches has_history init",
    "core.Algorithm": "update_named with_acting with_changes with_extras with_process with_update",
    "core.Builder": "auxiliary has_memory network note_idle policy q_critic",
    "core.Fields": """ahead beside_next call extras for_each_step frozen key_for of result_of
        reward_scale stored target""",
    "core.QCritic": "value_of",
    "core.StateCritic": "value_of",
    "core.TrainState": "buffer epoch extras key_for logging n_interactions n_steps with_extras",
    "core.Trajectory": """actions dist_inputs dones extras fields info mask next_observations
        observations rewards starts terminated truncated with_extras""",
    "core.Update": "also_training",
    "trainers.DQNTrainer": "make_head",
    "distributions.Distribution": """Entropy LogProb entropy flags_of_logits kl log_prob mode
        n_inputs noise sample sample_with to_action""",
    "distributions.Gaussian": "mean_and_log_std",
    "envs.JaxEnv": "reset step",
    "layers.Layer": """__call__ backward expose exposed forward has_backward init
        init_weights_and_state input_names memory mode n_in n_out name output_signature pure_fn rng
        state sublayers weights""",
    "layers.Network": "apply init nested paths",
    "optimizers.Optimizer": "clip init update",
    "trainers.ActorCriticJointTrainer": "joint_loss",
    "trainers.AdvantageBasedActorCriticTrainer": "policy_loss_given_log_probs",
    "trainers.ActorCriticTrainer": "policy_inputs policy_loss policy_metrics",
    "trainers.Trainer": """close current_epoch declare default_epoch describe evaluate evaluate_run
        history memory_probe missing_from n_interactions run run_until sample_fields settings
        to_policy values weights""",
}


def exported(module=rl, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from exported(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def as_text(default):
    if isinstance(default, tuple | list):
        return f"({', '.join(map(as_text, default))})"
    if isinstance(default, bool | int | float | str | None):
        return repr(default)
    return getattr(default, "__name__", "...")


def parameters(function):
    for parameter in inspect.signature(function).parameters.values():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f"={as_text(parameter.default)}"
        yield parameter.kind is parameter.KEYWORD_ONLY, stars + parameter.name + default


def filled_in(value):
    """Returns the fields of a dataclass that only the package sets, which its repr leaves out."""
    return [x.name for x in getattr(value, "__dataclass_fields__", {}).values() if not x.repr]


def described(name, value):
    """Yields the call with its positional arguments, and a line for each other one."""
    is_type_alias = not (inspect.isclass(value) or inspect.isroutine(value)) or value in (
        Any,
        Array,
    )
    is_not_called = isinstance(value, type) and issubclass(value, NOT_CALLED)
    if is_type_alias or is_not_called or not callable(value):
        yield name
        return
    both = [x for x in parameters(value) if x[1].partition("=")[0] not in filled_in(value)]
    yield f"{name}({', '.join(text for by_name, text in both if not by_name)})"
    yield from (f"{name}(*, {text})" for by_name, text in both if by_name)


def public_names():
    values = dict(exported())
    for owner, members in MEMBERS.items():
        values |= {f"{owner}.{name}": getattr(values[owner], name) for name in members.split()}
    lines = [line for name, value in values.items() for line in described(name, value)]
    for selector, _ in gin.config._REGISTRY.items():
        if selector.startswith("trax_rl_ext."):
            lines.append(f"@{selector.rpartition('.')[2]}")
    flags = trax_rl_command.define_flags()
    lines += [f"--{name}={flags[name].default!r}" for name in flags]
    return sorted(set(lines))


def test_the_public_names_are_those_that_are_pinned():
    # In a new process, since other tests give gin more names.
    command = [sys.executable, "-m", "tests.test_public_names"]
    present = set(subprocess.check_output(command, cwd=ROOT, text=True).splitlines())
    pinned = set((ROOT / "tests/public_names.txt").read_text("utf-8").splitlines())
    assert sorted(pinned - present) == [], "These were promised."
    assert sorted(present - pinned) == [], "These are new. Pin them, if they are to be promised."


def test_the_manual_uses_no_other_names():
    public = dict(exported())
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    used = re.findall(r"(?<![\w.])(rl|tl)\.(\w+(?:\.\w+)?)", text)
    names = {name if alias == "rl" else f"layers.{name}" for alias, name in used}
    assert len(names) > 40
    unknown = {x for x in names if not any(f"{y}.".startswith(f"{x}.") for y in public)}
    assert {x for x in unknown if x.rpartition(".")[0] not in public} == set()


if __name__ == "__main__":
    print(*public_names(), sep="\n")
