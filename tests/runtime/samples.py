"""A toy algorithm that compiles in a second, and ways to watch a population."""

import contextlib
import json
import re
import time

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trax_rl_ext as rl
from tests.trainers import catalog
from trax_rl_ext import layers as tl
from trax_rl_ext.core import Placement

in_both_kinds = pytest.mark.usefixtures("kind")


@gin.configurable
class Signs:
    """Pays `pay` for naming the sign that it shows, and ends after three wrong answers."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)
    max_steps = 6

    def __init__(self, pay=1.0):
        self._pay = pay

    def reset(self, key):
        sign = jnp.where(key[:1] % 2, 1.0, -1.0)
        return (sign, jnp.zeros((), int)), sign

    def step(self, state, action, key):
        sign, n_wrong = state
        is_right = (action == 1) == (sign[0] > 0)
        return (-sign, n_wrong + ~is_right), -sign, self._pay * is_right, n_wrong + ~is_right > 2


@gin.configurable
def Linear(policy_distribution):
    zeros = tl.ConstantInitializer()
    return tl.Dense(policy_distribution.n_inputs, kernel_initializer=zeros, use_bias=False)


@gin.configurable
def hang_at_epoch_16(report):
    """A callback that keeps a run from ending before it is killed."""
    if report["rl/n_epochs"] == 16:
        time.sleep(240)


TOY = """
import tests.runtime.samples
train_rl.trainer = @PolicyGradientTrainer
train_rl.n_epochs = 4
train_rl.report_every = 50
RLTask.env = @Signs
RLTask.n_envs = 4
PolicyGradientTrainer.model_fn = @Linear
PolicyGradientTrainer.optimizer = @Adam
PolicyGradientTrainer.n_trajectories_per_epoch = 6
PolicyGradientTrainer.n_eval_episodes = 2
"""
"""Its epochs are whole episodes, so its runs reach their counts at different times."""


def take_a_gpus_paths(monkeypatch):
    """Has a CPU run the code for a GPU: stacks, its options, and writing in the background."""
    monkeypatch.delenv("TRAX_RL_EXT_STACK_RUNS", raising=False)
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(Placement, "is_cpu", False)


def toy(*bindings):
    gin.parse_config([TOY, *bindings])


def configure(cls, backend="jax", n_epochs=4):
    """Binds the settings of `make_small`, for the class itself."""
    env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
    task = {"env": env, "n_envs": 4, "max_steps": 12, "backend": backend}
    plan = {"trainer": cls, "n_epochs": n_epochs, "report_every": 100}
    for owner, values in [("RLTask", task), ("train_rl", plan), (cls.__name__, catalog.small(cls))]:
        for name, value in values.items():
            gin.bind_parameter(f"{owner}.{name}", value)


@contextlib.contextmanager
def programs_of_epochs(caplog):
    """Yields a list that ends up with what was logged of each compilation, in any thread."""
    found = []
    caplog.clear()
    jax.config.update("jax_log_compiles", True)
    try:
        yield found
    finally:
        jax.config.update("jax_log_compiles", False)
    found += [x for x in caplog.messages if re.match(r"Compiling jit\((epochs|_?learn)\)", x)]


def record(folder):
    reports = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in x.items() if "per_second" not in k} for x in reports]


def weights(folder, **options):
    arrays = jax.tree.leaves(rl.load_policy(folder, **options).weights)
    return np.concatenate([np.ravel(x) for x in arrays])


def digests(folder):
    """Returns that of each run's weights, by its path below `folder`."""
    runs = sorted(path.parent for path in folder.rglob("summary.json"))
    return {run.relative_to(folder): catalog.summary(run)["weights_sha256"] for run in runs}


def assert_same_to_rounding(ours, theirs):
    """Compares two run folders: their weights, reports and evaluations."""
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=1e-4)
    assert record(ours) == [
        pytest.approx(x, rel=1e-3, abs=1e-3, nan_ok=True) for x in record(theirs)
    ]
