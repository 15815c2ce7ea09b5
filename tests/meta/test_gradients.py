"""Meta-gradients against finite differences of a slow version, in float64 on fixed episodes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from tests.meta import samples
from tests.meta.slow_maml import SlowMAML
from trax_rl_ext import shapes
from trax_rl_ext.core.fields import Context

pytestmark = pytest.mark.integration

COMMON = {"inner_step_size": 0.2, "inner_entropy_coeff": 0.1, "entropy_coeff": 0.05}
INNER_PPO = {
    "inner_step": "ppo",
    "inner_n_passes": 3,
    "inner_n_batches": 1,
    "inner_epsilon": 0.05,
}
NATURAL = {"inner_step": "natural", "inner_step_size": 0.05, "inner_cg_iterations": 100}
CASES = {
    "two steps": {"n_inner_steps": 2, "averaging": "per_episode", "outer_step": "a2c"},
    "natural": NATURAL | {"outer_step": "a2c"},
    "ppo and a value head": INNER_PPO
    | {"outer_step": "ppo", "kl_coeff": 0.3, "baseline": "value_head", "value_clip": 0.2},
    "log_prob": {},
    "ratio": {"inner_step": "ratio", "baseline": "critic", "gae_lambda": 0.7},
    "two natural steps": NATURAL | {"n_inner_steps": 2, "averaging": "per_episode"},
    "two ppo steps": INNER_PPO | {"n_inner_steps": 2, "baseline": "adapted_critic"},
}
QUICK = list(CASES)[:3]


def real_steps(stage):
    """Returns episodes as [task][episode], without padding."""
    return [
        [
            shapes.index(stage._replace(memory={}), (task, row, slice(mask.sum())))
            for row, mask in enumerate(masks)
        ]
        for task, masks in enumerate(stage.mask)
    ]


class Fixed:
    """A trainer's updates and the slow version, on the episodes of its first epoch."""

    def __init__(self, **settings):
        trainer = samples.make(samples.wander_task(), **COMMON | settings)
        played = []
        trainer._driver._compiled_learn = lambda state, own, _: (played.extend(own), 0)
        trainer._driver.advance(trainer._state, 1, 1)
        stages, self._state = jax.tree.map(
            lambda x: np.array(x, float if x.dtype == np.float32 else None),
            (played, trainer._state),
        )
        assert stages[0].terminated.any()
        assert stages[0].truncated.any()
        self._algorithm, self._stages, self._settings = trainer._algorithm, stages, trainer
        self.weights = self._state.variables.weights

    @functools.cached_property
    def slow(self):
        return SlowMAML(self._settings, self.weights, list(map(real_steps, self._stages)))

    def ours(self, use, index=0):
        """Returns `use(an update, its context)`."""
        update = self._algorithm.updates[index]

        def run(state, stages):
            batches = update.draw(state, self._algorithm.shape.join(stages))
            batch = batches.take(batches.plan(state.key, 1)[0])
            return use(update, Context(state.variables, batch, state.key))

        return jax.device_get(jax.jit(run)(self._state, self._stages))

    def loss_and_gradient(self, index=0):
        def differentiate(update, context):
            loss = update.objective.loss_function(context)
            value, gradient = jax.value_and_grad(lambda x: loss(x)[0])(context.variables.weights)
            return value, ravel_pytree(gradient)[0]

        return self.ours(differentiate, index)

    def finite_differences(self, term):
        size = len(self.start)
        points = self.start[None] + 1e-6 * np.vstack([np.eye(size), -np.eye(size), np.zeros(size)])
        # In turn, since jaxlib hangs on several batched solves at once.
        values = np.array(
            jax.lax.map(lambda x: self.slow.over_tasks(term, self.unravel(x)), points)
        )
        return values[-1], (values[:size] - values[size:-1]) / 2e-6


@pytest.fixture
def fixed():
    """Makes `Fixed`, and then switches to float64."""

    def make(**settings):
        jax.config.update("jax_enable_x64", False)
        made = Fixed(**settings)
        jax.config.update("jax_enable_x64", True)
        made.start, made.unravel = ravel_pytree(made.weights)
        return made

    yield make
    jax.config.update("jax_enable_x64", False)


def assert_agree(ours, theirs):
    assert ours[1].dtype == np.float64
    assert np.abs(theirs[1]).max() > 0.01
    assert ours[0] == pytest.approx(theirs[0], abs=1e-8)
    assert ours[1] == pytest.approx(theirs[1], abs=1e-7)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else [pytest.mark.slow]) for x in CASES]
)
def test_the_policys_meta_gradient(name, fixed):
    case = fixed(**CASES[name])
    assert_agree(case.loss_and_gradient(), case.finite_differences(case.slow.outer_loss))


def test_the_meta_gradient_of_an_adapted_critic(fixed):
    case = fixed(
        baseline="adapted_critic", value_inner_step_size=0.2, value_batch_size=None, gae_lambda=0.8
    )
    assert_agree(case.loss_and_gradient(1), case.finite_differences(case.slow.value_loss))


def test_first_order_leaves_out_exactly_the_hessian_term(fixed):
    second = fixed().loss_and_gradient()[1]
    case = fixed(first_order=True)
    first = case.loss_and_gradient()[1]

    def parts(start):
        for support, query in case.slow.tasks:

            def inner(x, support=support):
                return case.slow.inner_loss(case.unravel(x), support)

            adapted = case.unravel(start - 0.2 * jax.grad(inner)(start))
            at_adapted = ravel_pytree(jax.grad(case.slow.outer_loss)(adapted, query))[0]
            yield at_adapted, -0.2 * jax.hessian(inner)(start) @ at_adapted

    query_gradient, hessian_term = np.mean(jax.jit(lambda x: list(parts(x)))(case.start), axis=0)
    assert np.abs(hessian_term).max() > 0.01
    assert first == pytest.approx(query_gradient, abs=1e-8)
    assert second - first == pytest.approx(hessian_term, abs=1e-8)


def test_an_outer_trust_region_measures_the_adapted_policies(fixed):
    case = fixed(cg_iterations=100, max_kl=0.05)

    def step(update, context):
        loss = update.objective.loss_function(context, watched=update.step_rule.watches)
        taken = update.step_rule.step(loss, context.variables.weights, {}, jnp.int32(0))
        logged = update.objective.evaluate(context, "eval", update.objective.names).terms
        return ravel_pytree(taken.weights)[0], taken.logs, logged

    def slow(term):
        return lambda x: case.slow.over_tasks(term, case.unravel(x))

    weights, logs, logged = case.ours(step)
    kl = jax.jit(slow(case.slow.kl))
    fisher = jax.jit(jax.hessian(kl))(case.start) + 0.1 * np.eye(len(weights))
    direction = np.linalg.solve(fisher, jax.jit(jax.grad(slow(case.slow.outer_loss)))(case.start))
    full = direction * np.sqrt(2 * 0.05 / (direction @ fisher @ direction))
    # The episodes were played in float32, so the two policies start a rounding error apart.
    assert np.array(case.start - weights) == pytest.approx(logs["step_fraction"] * full, abs=1e-5)
    assert 0.02 < logs["kl"] == pytest.approx(float(kl(weights)), abs=1e-5)
    assert kl(weights) < 0.05

    def inner_figures(weights):
        each = [jax.value_and_grad(case.slow.inner_loss)(weights, x) for x, _ in case.slow.tasks]
        return jnp.array([[x, jnp.linalg.norm(ravel_pytree(g)[0])] for x, g in each]).mean(axis=0)

    expected = np.array(jax.jit(inner_figures)(case.weights))
    assert [logged["inner_loss"], logged["inner_gradients_l2"]] == pytest.approx(expected)
