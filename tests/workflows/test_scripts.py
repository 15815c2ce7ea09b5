"""A run that a script has made, with no gin, can be evaluated, exported and reported on."""

import json
import subprocess
import sys

import gin
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from trax_rl_ext import workflows
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records import own_parts

SCRIPT = """
import enum, functools, json
import gymnasium, jax, jax.numpy as jnp, numpy as np
from flax import linen
import trax_rl_ext as rl
from trax_rl_ext import layers as tl


SIGN, OFFSET = 1.0, 1.0


class Kind(enum.IntEnum):
    PLAIN = 0


class Walk(gymnasium.Env):
    def __init__(self, size):
        self.observation_space = gymnasium.spaces.Box(-9, 9, (2,))
        self.action_space = gymnasium.spaces.Discrete(2)
        self.prices = {"step": np.float32(size), "sides": np.array([-1.0, 1.0])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.place.copy(), {}

    def step(self, action):
        self.place[0] += self.prices["sides"][action]
        return self.place.copy(), float(self.prices["step"] * self.place[0]), False, False, {}


class Gain(tl.Layer):
    def __init__(self, first):
        super().__init__()
        self.first, self.draw, self.kind = first, tl.GlorotUniformInitializer(), Kind.PLAIN

    def init_weights_and_state(self, signature):
        self.weights = self.first * self.draw((2, 2), self.rng)

    def forward(self, inputs):
        return inputs @ self.weights * (SIGN if self.kind is Kind.PLAIN else -SIGN)


class Block(linen.Module):
    width: int
    activation: object = linen.tanh

    @linen.compact
    def __call__(self, x):
        return self.activation(linen.Dense(self.width, use_bias=False)(x))


class Mine(rl.trainers.DQNTrainer):
    pass


def body(shift):
    decoy = tl.Fn("Decoy", lambda x: x + shift * OFFSET)
    return tl.Serial(Gain(3.0), tl.Fn("Shift", lambda x: x - shift), Block(8, linen.relu), decoy)


if __name__ == "__main__":
    trainer = Mine(
        rl.RLTask(Walk(size=0.5), max_steps=5, n_envs=2),
        output_dir="run",
        value_body=body(0.25),
        n_warmup_interactions=16,
        extra_metrics={"value/twice": tl.Fn("Twice", lambda q_values: 2 * q_values)},
    )
    trainer.run(3, show_progress=False)
    print(json.dumps(trainer.evaluate(6).tolist()))
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    (tmp_path / "my_script.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("my_script", None)  # The manual has one too.
    yield tmp_path / "my_script.py"
    sys.modules.pop("my_script", None)


@pytest.mark.integration
def test_a_script_with_its_own_environment_layers_and_trainer(script, monkeypatch):
    output = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    for read in (workflows.evaluate_run, lambda x: workflows.export_policy(x, "onnx", "p.onnx")):
        with pytest.raises(UsageError, match="--import=my_script "):
            read("run")
    assert "my_script" not in sys.modules
    imports = ["my_script"]
    returns = workflows.evaluate_run("run", 6, imports=imports)
    np.testing.assert_array_equal(returns, json.loads(output.stdout))
    longer = workflows.evaluate_run("run", 6, bindings=["RLTask.max_steps = 8"], imports=imports)
    assert np.abs(longer).sum() > np.abs(returns).sum()
    assert workflows.export_policy("run", "onnx", "p.onnx", imports=imports).is_checked
    workflows.reports.write_report(["run"], "report.html")

    script.write_text(SCRIPT.replace("x - shift", "x * shift + 0"))
    with pytest.raises(UsageError, match=r"no longer has body\.<locals>\.<lambda> as it was"):
        workflows.evaluate_run("run", imports=imports)
    script.write_text(SCRIPT)
    for name, code in [("SIGN", "Gain"), ("OFFSET", "body")]:  # As if `__main__` had set them.
        monkeypatch.setattr(sys.modules["my_script"], name, -5.0)
        with pytest.raises(UsageError, match=f"{code}.*a global"):
            workflows.evaluate_run("run", imports=imports)
        monkeypatch.setattr(sys.modules["my_script"], name, 1.0)


@pytest.mark.integration
@pytest.mark.parametrize("suite", ["ours", "gymnax"])
def test_a_run_on_a_shipped_object_needs_no_import(suite, tmp_path):
    if suite == "gymnax":
        pytest.importorskip("gymnax")
    env = (
        rl.envs.BitFlip(3) if suite == "ours" else rl.envs.Gymnax("CartPole-v1", {"gravity": 20.0})
    )
    task = rl.RLTask(env, n_envs=4)
    trainer = catalog.train(catalog.make_small(catalog.VPG, task, output_dir=tmp_path))
    np.testing.assert_array_equal(workflows.evaluate_run(tmp_path, 5), trainer.evaluate(5))


@pytest.mark.parametrize(
    "named",
    [
        {"module": "my_script", "name": "json"},
        {"module": "my_script", "name": "functools.partial"},
        {"module": "my_script", "name": "body.__globals__"},
        {"items": [["env", "this:Env-v0"]]},
        {"items": [["env", "this:/x"]]},
        {"items": [["env", "this.x/y:Env-v0"]]},
        {"module": "os", "name": "getcwd"},
        {"instance": {"own": {"library": "partial"}, "id": 1}, "attributes": []},
    ],
)
def test_a_description_reaches_only_what_a_named_module_defines(named, script):
    __import__("my_script")
    with pytest.raises(UsageError):
        own_parts.rebuild({"own": named, "id": 0}, ["my_script"])


def test_what_cannot_be_described_is_left_out():
    class Local:
        pass

    circle = {}
    circle["self"] = circle
    values = [Local(), circle, np.zeros(10**5), print, subprocess.run]
    values += [jax.random.key(0), np.ndarray.flatten, [0.5] * 10**5]
    assert list(map(own_parts.describe, values)) == [None] * 8


@gin.configurable
class Limited(rl.envs.CartPole):
    def __init__(self, limit=500):
        self.max_steps = limit


@pytest.mark.integration
def test_a_task_is_rebuilt_in_its_gin_scope(tmp_path):
    gin.parse_config("short/Limited.limit = 3")
    with gin.config_scope("short"):
        short = rl.RLTask(Limited)
    catalog.train(catalog.make_small(catalog.VPG, eval_task=short, output_dir=tmp_path))
    assert workflows.evaluate_run(tmp_path, 2, imports=[__name__]).tolist() == [3, 3]
