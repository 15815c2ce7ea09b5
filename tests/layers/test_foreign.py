"""Modules of Flax and Equinox as layers, alone and in trainers."""

import functools

import equinox as eqx
import gin
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen

import trax_rl_ext as rl
from tests.layers.samples import NO_VARIABLES
from tests.runtime import samples
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, train
from trax_rl_ext import layers as tl
from trax_rl_ext import workflows
from trax_rl_ext.errors import RunFolderError, UsageError

KEY, WIDTH = jax.random.PRNGKey(0), 8
INPUTS = np.random.default_rng(0).normal(3, 2, (5, 6, 4)).astype(np.float32)
STEPS = tl.Steps(np.ones((5, 6), bool), np.zeros((5, 6), bool))


class Linen(linen.Module):
    rate: float = 0.25

    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.5)(x)
        return linen.Dropout(self.rate, deterministic=not train)(linen.Dense(WIDTH)(x))


class Equinox(eqx.Module):
    norm: eqx.nn.BatchNorm
    linear: eqx.nn.Linear
    dropout: eqx.nn.Dropout

    def __init__(self, key):
        self.norm = eqx.nn.BatchNorm(4, "batch", momentum=0.5, mode="batch")
        self.linear, self.dropout = eqx.nn.Linear(4, WIDTH, key=key), eqx.nn.Dropout(0.25)

    def __call__(self, x, state, key):
        x, state = self.norm(x, state)
        return self.dropout(self.linear(x), key=key), state


def import_nnx():
    # NNX reaches into JAX, so it cannot be imported until Flax has caught up with a release.
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def make_nnx(rngs):
    nnx = import_nnx()
    norm, linear = nnx.BatchNorm(4, momentum=0.5, rngs=rngs), nnx.Linear(4, WIDTH, rngs=rngs)
    return nnx.Sequential(norm, linear, nnx.Dropout(0.25, rngs=rngs))


def FromNNX():
    import_nnx()
    return tl.FromFlax(make_nnx)


BODIES = {"linen": Linen, "nnx": FromNNX, "equinox": lambda: tl.FromEquinox(Equinox)}
each_library = pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)


@pytest.fixture(autouse=True)
def _as_the_libraries_are_written():
    with jax.numpy_rank_promotion("allow"):
        yield


def bound(layer, key=KEY):
    network = tl.Network(tl.Serial(layer))
    return network, jax.jit(lambda: network.init(NO_VARIABLES, INPUTS, key, STEPS).variables)()


@each_library
def test_dropout_and_batch_statistics_follow_the_mode(body):
    network, variables = bound(body())

    @functools.partial(jax.jit, static_argnums=0)
    def run(mode, seed):
        return network.apply(variables, INPUTS, jax.random.PRNGKey(seed), mode, STEPS)

    for mode in ("eval", "collect"):
        np.testing.assert_array_equal(run(mode, 0).outputs, run(mode, 1).outputs)
        jax.tree.map(np.testing.assert_array_equal, run(mode, 0).variables, variables)
    first, second = run("train", 0), run("train", 1)
    is_dropped = np.asarray(first.outputs == 0)
    assert first.outputs.shape == (5, 6, WIDTH)
    assert 0.15 < is_dropped.mean() < 0.35
    assert (is_dropped != (second.outputs == 0)).any()
    assert (is_dropped[0, 0] != is_dropped).any()
    half_mean = INPUTS.mean(axis=(0, 1)) / 2
    kept = [x for x in jax.tree.leaves(first.variables.state) if x.shape == (4,)]
    assert any(np.allclose(x, half_mean, atol=1e-5) for x in kept)


@each_library
def test_each_key_draws_other_weights(body):
    layer = body()
    kernels = [
        [x for x in jax.tree.leaves(bound(layer, jax.random.PRNGKey(k))[1].weights) if x.ndim == 2]
        for k in range(2)
    ]
    assert not np.allclose(*kernels)


def test_padding_stays_out_of_batch_statistics():
    network, variables = bound(Linen())
    mask = np.arange(6) < np.full((5, 1), 3)
    inputs = np.where(mask[..., None], INPUTS, 1000)
    state = network.apply(
        variables, inputs, KEY, "train", STEPS._replace(mask=mask)
    ).variables.state
    (mean, _) = jax.tree.leaves(state)
    np.testing.assert_allclose(mean, INPUTS[mask].mean(axis=0) / 2, atol=1e-5)


def test_a_module_keeps_its_weights_and_is_shared_where_it_is_used_twice():
    nnx = import_nnx()
    for module, apply in [
        (made := nnx.Linear(4, 4, rngs=nnx.Rngs(3)), made),
        (made := eqx.nn.Linear(4, 4, key=KEY), jax.vmap(jax.vmap(made))),
    ]:
        network, variables = bound([module, module])
        assert len(variables.weights) == 1
        outputs = network.apply(variables, INPUTS, steps=STEPS).outputs
        np.testing.assert_allclose(outputs, apply(apply(INPUTS)), atol=1e-5)
    dense = linen.Dense(4)
    assert len(bound([tl.FromFlax(dense), tl.FromFlax(dense)])[1].weights) == 1
    assert len(bound([linen.Dense(4), linen.Dense(4)])[1].weights) == 2


def test_a_module_takes_and_gives_several_arrays():
    class Both(linen.Module):
        def __call__(self, x, y):
            return x + y, x - y

    layer = tl.FromFlax(Both(), n_in=2, n_out=2)
    np.testing.assert_array_equal(layer((np.ones((3, 2)), np.ones((3, 2))))[0], np.full((3, 2), 2))


def test_mistakes_are_named():
    with pytest.raises(UsageError, match=r"lambda rngs: MyModule\(rngs=rngs\)"):
        tl.FromFlax(Linen)
    with pytest.raises(UsageError, match="lambda key: MyModule"):
        tl.FromEquinox(Linen())

    class Restless(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.BatchNorm(use_running_average=False)(x)

    with pytest.raises(UsageError, match="Give its __call__ an argument `train`"):
        bound(Restless())


def trainer_on(cls, body, **settings):
    task = rl.RLTask("CartPole-v1", n_envs=4, max_steps=12)
    return cls(task, **catalog.small(cls, body=body, n_eval_episodes=0, **settings))


@pytest.mark.integration
@each_library
@catalog.for_each([rl.trainers.PPOTrainer, catalog.DQN], quick=[catalog.DQN])
def test_a_module_trains_resumes_loads_and_exports(cls, body, tmp_path):
    make = functools.partial(trainer_on, cls, body)
    before = train(make(output_dir=tmp_path / "run"), 2).weights
    resumed = train(make(output_dir=tmp_path / "run"), 2)
    assert have_same_weights(resumed, train(make(), 4))
    (path,) = (x for x in before if x.startswith("policy") and isinstance(before[x], dict))
    assert not any(jax.tree.leaves(jax.tree.map(np.allclose, before[path], resumed.weights[path])))
    model = body if cls is catalog.DQN else functools.partial(rl.models.Policy, body=body)
    policy = rl.load_policy(tmp_path / "run", model)
    jax.tree.map(np.testing.assert_array_equal, policy.variables, resumed.to_policy().variables)
    assert workflows.export_policy(policy, "onnx", tmp_path / "policy.onnx").is_checked


@pytest.mark.slow
@each_library
@catalog.for_each([rl.trainers.PPOTrainer, catalog.DQN])
def test_a_module_trains_as_eight_seeds(cls, body, tmp_path):
    for name, value in catalog.small(cls, body=body, n_eval_episodes=0).items():
        gin.bind_parameter(f"{cls.__name__}.{name}", value)
    gin.parse_config([f"train_rl.trainer = @{cls.__name__}", "RLTask.env = 'CartPole-v1'"])
    gin.parse_config("train_rl.n_epochs = 3")
    workflows.train_seeds(tmp_path, n_seeds=8)
    assert len(set(samples.digests(tmp_path).values())) == 8


@pytest.mark.integration
def test_another_module_or_optimizer_of_optax_is_another_run(tmp_path):
    def make(dropout=0.25, rate=0.01):
        body = Linen(dropout)
        return trainer_on(catalog.VPG, body, output_dir=tmp_path, optimizer=optax.adam(rate))

    train(make())
    assert make().current_epoch == 1
    for change in ({"dropout": 0.5}, {"rate": 0.02}):
        with pytest.raises(RunFolderError):
            make(**change)


def test_a_transformation_of_optax_steps_as_it_does_by_itself():
    rule = rl.core.gradient_step("own", optax.chain(optax.clip(1.0), optax.sgd(0.25)))
    weights = {"x": jnp.zeros(2)}
    stepped, _, logs = rule.descend({"x": jnp.array([4.0, -0.5])}, weights, rule.init(weights), 0)
    np.testing.assert_array_equal(stepped["x"], [-0.25, 0.125])
    assert "learning_rate" not in {*logs, *rule.logs}
    with pytest.raises(UsageError, match="set own_lr_schedule to None"):
        rl.core.gradient_step("own", optax.sgd(0.1), rl.lr_schedules.constant(0.1))
