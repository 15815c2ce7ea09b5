"""A subclass's settings are recorded, and the user's code that could have no effect is refused."""

import functools

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from trax_rl_ext import layers as tl
from trax_rl_ext import trainers, workflows
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.changes import InForce
from trax_rl_ext.records.hidden_weights import refuse_hidden_weights
from trax_rl_ext.records.idle_hooks import refuse_idle_overrides
from trax_rl_ext.workflows.reports.settings import read_config

VPG = trainers.PolicyGradientTrainer


@gin.configurable
class Warmed(VPG):
    def __init__(self, task, warmth=1.0, shape=None, log=None, **settings):
        self._heat, self.log = warmth, [] if log is None else log
        super().__init__(task, **settings)

    @property
    def policy_loss_given_log_probs(self):
        self.log.append("asked")
        return tl.Fn("Warmed", lambda log_probs, a: -a / self._heat * log_probs)


class Seasoning:
    def __init__(self, task, salt=0, **settings):
        super().__init__(task, **settings)


class Salted(Seasoning, Warmed):
    pass


def config(cls, *arguments, **settings):
    return cls(rl.RLTask("CartPole-v1", n_envs=1), *arguments, **settings)._subject.config


def test_an_own_setting_is_recorded_compared_and_repeated(tmp_path):
    log = []
    default, first = config(Warmed), config(Warmed, 2.5, log=log)
    assert first.in_force.changes_from(default.in_force) == ["Warmed.warmth was 1.0, and is 2.5"]
    assert config(Warmed, warmth=2.5, log=log).in_force.changes_from(first.in_force) == []

    (tmp_path / "copy.gin").write_text(first.text({"train_rl": {"n_epochs": 1}}))
    workflows.load_config([tmp_path / "copy.gin"])
    again = workflows.train_rl(None, dry_run=True)
    assert again._heat == 2.5
    assert again._subject.config.in_force.changes_from(first.in_force) == []


def test_settings_that_gin_cannot_hold_are_kept_too():
    first, second = (config(Salted, salt=n, shape=np.arange(n)) for n in (1, 2))
    assert second.in_force.changes_from(first.in_force) == [
        "Salted.salt was 1, and is 2",
        "Warmed.shape: it has been edited",
    ]
    text = second.text({})
    assert "Warmed.shape = %gin.REQUIRED" in text
    assert read_config(text).settings["Salted.salt"] == "2"
    gin.parse_config(text)
    # Format 1 had neither, or else the default from an earlier trainer.
    texts = {k: v for k, v in first.in_force.texts.items() if not k.startswith("Salted")}
    assert second.in_force.changes_from(InForce(texts | {"Warmed.shape": "None"}, [])) == []


def test_an_object_that_is_bound_in_python_is_recorded():
    gin.bind_parameter("Adam.learning_rate", np.float64(0.25))
    gin.bind_parameter("MLPPolicy.activation_fn", functools.partial(tl.Scale, 3))
    text = config(VPG).text({})
    assert "Adam.learning_rate = 0.25\n" in text
    assert "MLPPolicy.activation_fn = %gin.REQUIRED" in text


def test_an_argument_is_recorded_where_an_earlier_trainer_took_the_binding():
    gin.parse_config("PolicyGradientTrainer.optimizer = @mine/SGD")
    assert "optimizer = @mine/SGD\n" in config(VPG).text({})
    assert "optimizer = @Adam\n" in config(VPG, optimizer=rl.optimizers.Adam).text({})


LOSS = property(lambda self: tl.Fn("Loss", lambda x: x))
INNER = "policy_loss_given_log_probs"


@pytest.mark.parametrize(
    ("bases", "members", "message"),
    [
        ([VPG], {"policy_loss": LOSS, INNER: LOSS}, "your policy_loss never calls it"),
        ([VPG, type("Late", (), {INNER: LOSS})], {}, "List Late first"),
        ([VPG], {"policy_loss_given_logprobs": LOSS}, f"nothing calls it. Override {INNER}"),
        ([trainers.SACTrainer], {"value_loss": LOSS}, "nothing calls it. Pass extra_losses"),
        ([trainers.MAMLTrainer], {INNER: LOSS}, "MAMLTrainer never calls it"),
    ],
)
def test_a_hook_that_nothing_calls_is_refused(bases, members, message):
    with pytest.raises(UsageError, match=message):
        refuse_idle_overrides(type("Mine", tuple(bases), members))


def test_hooks_that_call_each_other_and_other_members_pass():
    class Both(Warmed):
        policy_loss_given_log_probs = value_loss = LOSS
        last_loss = property(lambda self: self.history["metrics/policy_loss"][-1])

        @property
        def policy_loss(self):
            return tl.Serial(super().policy_loss, self.value_loss)

    refuse_idle_overrides(Both)
    refuse_idle_overrides(type("Replacing", (Warmed,), {"policy_loss": LOSS}))


def test_weights_inside_a_function_are_refused_unless_that_is_meant():
    dense, relu = tl.Dense(2), tl.Relu()
    dense.init(rl.shapes.ShapeDtype((1, 2)))
    hiding = tl.Fn("Hiding", lambda x: dense(x))
    with pytest.raises(UsageError, match=r"Hiding holds a Dense.*tl\.Serial"):
        refuse_hidden_weights([hiding])
    with pytest.raises(UsageError, match="Hiding holds a Dense"):
        config(VPG, model_fn=tl.Serial(tl.Dense(2), hiding))
    refuse_hidden_weights([hiding, dense])
    refuse_hidden_weights([tl.Fn("Fixed", lambda x: jax.lax.stop_gradient(dense(x)))])
    refuse_hidden_weights([tl.Fn("Given", lambda w, x: dense(x, weights=w))])
    refuse_hidden_weights([tl.Fn("Plain", lambda x: relu(x))])


def test_a_module_of_nnx_inside_a_function_is_refused():
    # NNX reaches into JAX, so it cannot be imported until Flax has caught up with a release.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    linear = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    with pytest.raises(UsageError, match=r"Use tl\.FromFlax"):
        refuse_hidden_weights([tl.Fn("Hiding", lambda x: linear(x))])


def test_a_module_of_flax_inside_a_function_is_refused():
    from flax import linen

    dense = linen.Dense(2)
    weights = {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)}
    variables = {"params": weights}
    for function in (
        lambda x: dense.apply(variables, x),
        lambda x: dense.apply({"params": weights}, x),
    ):
        with pytest.raises(UsageError, match=r"Use tl\.FromFlax"):
            refuse_hidden_weights([tl.Fn("Hiding", function)])
    refuse_hidden_weights([tl.Fn("Given", lambda w, x: dense.apply({"params": w}, x))])
