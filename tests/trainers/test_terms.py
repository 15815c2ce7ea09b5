"""Terms that travel: their weights and logs, the shipped ones, and the ways to look at them."""

import textwrap

import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, latest, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext import terms
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import PPOJointTrainer, PPOTrainer, SACTrainer, TD3Trainer

pytestmark = pytest.mark.integration

WITH_A_POLICY = [cls for cls in catalog.TRAINERS if cls not in catalog.Q_NETWORKS]
MODULE = """
import gin
from trax_rl_ext import layers as tl

@gin.configurable
def PushTo(target):
    return tl.Fn("PushTo", lambda greedy_actions: ((greedy_actions - target) ** 2).sum(-1))
"""


def pendulum():
    return rl.RLTask("Pendulum-v1", n_envs=4, max_steps=12)


def push_to(target):
    return tl.Fn("PushTo", lambda greedy_actions: ((greedy_actions - target) ** 2).sum(-1))


def read(term, fields):
    return np.asarray(term([fields[name] for name in term.input_names]))


@catalog.for_each(WITH_A_POLICY, quick=[TD3Trainer])
def test_one_term_moves_every_trainers_policy_from_python_and_from_gin(cls, tmp_path):
    (tmp_path / "pushing.py").write_text(MODULE)
    name, settings = cls.__name__, catalog.small(cls)
    settings = {k: v for k, v in settings.items() if isinstance(v, int)}
    bindings = [f"{name}.{key} = {value}" for key, value in settings.items()]
    (config := tmp_path / "run.gin").write_text(
        textwrap.dedent(f"""
        import pushing
        train_rl.trainer = @{name}
        train_rl.n_epochs = 15
        RLTask.env = 'Pendulum-v1'
        RLTask.n_envs = 4
        RLTask.max_steps = 12
        PushTo.target = -1.5
        {name}.extra_losses = {{'policy/push': (@PushTo, 100)}}
        """)
    )
    from_python = train(
        cls(pendulum(), extra_losses={"policy/push": (push_to(1.5), 100)}, **settings), 15
    )
    rl.workflows.load_config([config], bindings)
    from_gin = rl.workflows.train_rl(tmp_path / "run")
    up, down = (x.to_policy().act([-1.0, 0, 0])[0] for x in (from_python, from_gin))
    assert up > 0.2 > -0.2 > down
    assert latest(from_gin, "gradients/push") > 0


@catalog.for_each([PPOTrainer, SACTrainer, catalog.MAML], quick=[PPOTrainer])
def test_a_weight_follows_its_schedule_over_the_interactions(cls):
    plain = train(make_small(cls, pendulum()), 3)
    threshold = plain.n_interactions

    def late(n_interactions):
        return jnp.where(n_interactions < threshold, 0.0, 5.0)

    trainer = make_small(cls, pendulum(), extra_losses={"policy/push": (push_to(1.5), late)})
    train(trainer, 3)
    assert have_same_weights(plain, trainer)
    assert (latest(trainer, "loss_weights/push"), latest(trainer, "gradients/push")) == (0, 0)
    assert latest(trainer, "metrics/push") > 1  # Its own value is logged without the weight.
    assert not have_same_weights(train(plain), train(trainer))
    assert latest(trainer, "loss_weights/push") == 5


def test_the_logged_gradient_is_the_weighted_terms_own():
    pair = tl.Serial(tl.Select(["mask"]), tl.Drop(), tl.Weights(shape=(2,)))
    term = tl.Serial(pair, tl.Fn("Dot", lambda weights: weights @ jnp.array([3.0, 4.0])))
    trainer = train(make_small(PPOTrainer, extra_losses={"value/dot": (term, 2)}))
    assert latest(trainer, "gradients/dot") == pytest.approx(10)


@pytest.mark.parametrize(
    ("setting", "weight", "message"),
    [("extra_metrics", 2, "can have no weight"), ("extra_losses", "much", "must be a number")],
)
def test_a_wrong_weight_is_named(setting, weight, message):
    with pytest.raises(UsageError, match=f"policy/bc.*{message}"):
        make_small(PPOTrainer, **{setting: {"policy/bc": (terms.BehaviorCloning, weight)}})


@catalog.for_each(catalog.TRAINERS, quick=[PPOJointTrainer, catalog.DQN])
def test_sampled_fields_are_real_are_those_described_and_change_nothing(cls):
    trainer, untouched = train(make_small(cls)), train(make_small(cls), 2)
    fields, text = trainer.sample_fields("policy"), trainer.describe()
    real = np.asarray(fields["mask"]) != 0
    assert np.asarray(fields["rewards"])[real].all()  # Neither task ever pays 0.
    assert not np.array_equal(fields["observations"], fields["next_observations"])
    for name, value in fields.items():
        assert f"  {name}: {rl.shapes.describe(value)}\n" in f"{text}\n"
    assert have_same_weights(train(trainer), untouched)


def test_the_loss_is_described_as_a_tree_with_what_each_term_reads():
    trainer = make_small(PPOTrainer, extra_losses={"policy/bc": (terms.BehaviorCloning, 0.5)})
    tree = trainer.describe().partition("Update 'policy'")[2]
    assert "├─ loss policy_loss\n│    reads dist_inputs: float32[16, 1, 2]\n" in tree
    assert (
        "└─ loss bc, with a weight of 0.5 at first\n     reads log_probs: float32[16, 1]\n" in tree
    )
    assert "values" in make_small(PPOJointTrainer).sample_fields("joint")
    with pytest.raises(UsageError, match="no update 'value'"):
        make_small(catalog.VPG).sample_fields("value")


def test_the_shipped_terms_have_their_values():
    trainer = train(make_small(TD3Trainer), 2)
    fields, policy = trainer.sample_fields(), trainer.to_policy()
    now, later = (
        np.array([policy.act(x[0]) for x in fields[name]])
        for name in ("observations", "next_observations")
    )
    changes = np.sqrt(read(terms.ActionSmoothness(), fields))
    assert changes == pytest.approx(np.abs(later - now), abs=1e-6)  # The rounding of an action.
    distance = np.mean((now - np.asarray(fields["actions"])[:, 0]) ** 2)
    size = np.abs(trainer.values(np.asarray(fields["observations"])[:, 0])).mean()
    fields["greedy_q_values"] = -trainer.values(np.asarray(fields["observations"])[:, 0])[:, None]
    assert read(terms.QScaledCloning(2), fields) == pytest.approx(size * distance / 2, rel=1e-4)
    assert read(terms.BehaviorCloning(), fields) == pytest.approx(-np.asarray(fields["log_probs"]))


def test_a_reward_predictor_learns_and_shapes_the_body():
    settings = {"optimizer": rl.optimizers.Adam(0.01), "train_steps_per_epoch": 10}
    settings["body"] = lambda: tl.Dense(4)
    plain = train(make_small(PPOTrainer, **settings))
    trainer = make_small(PPOTrainer, extra_losses={"policy/aux": terms.RewardPredictor}, **settings)
    assert not have_same_weights(plain, train(trainer))
    assert latest(train(train(trainer, 10)), "metrics/aux") < 0.01


def test_the_kl_to_a_saved_policy(tmp_path):
    saved = train(
        make_small(PPOTrainer, pendulum(), output_dir=tmp_path, optimizer=rl.optimizers.Adam(0.05))
    )

    anchor = terms.KLToPolicy(tmp_path)
    settings = {"extra_metrics": {"policy/kl": anchor}, "train_steps_per_epoch": 0}
    same = train(make_small(PPOTrainer, pendulum(), init_from=tmp_path, **settings))
    assert latest(same, "metrics/kl") == pytest.approx(0, abs=1e-6)
    other = make_small(PPOTrainer, pendulum(), extra_losses={"policy/kl": (anchor, 100)})
    first = latest(train(other), "metrics/kl")
    assert latest(train(train(other, 40)), "metrics/kl") < first / 4
    assert saved.current_epoch == 1
    with pytest.raises(UsageError, match="another kind of distribution"):
        make_small(SACTrainer, extra_losses={"policy/kl": anchor})


def test_smoothness_is_refused_with_memory():
    with pytest.raises(UsageError, match="without memory"):
        make_small(
            PPOTrainer,
            pendulum(),
            body=lambda: tl.GRU(2),
            extra_losses={"policy/s": terms.ActionSmoothness},
        )
