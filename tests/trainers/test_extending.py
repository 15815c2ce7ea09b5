"""What a subclass can add to any shipped algorithm, and the errors for doing so wrongly."""

import dataclasses
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.runtime.samples import Linear, Signs
from tests.test_manual import ROOT, blocks
from tests.trainers import catalog
from tests.trainers.catalog import latest, train
from trax_rl_ext import core, workflows
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import TrainingError, UsageError

PPO, SAC = rl.trainers.PPOTrainer, rl.trainers.SACTrainer


def extended(cls, change):
    """Returns a subclass whose algorithm is `change(the base's, build)`."""

    class Extended(cls):
        def declare(self, build):
            return change(super().declare(build), build)

    return Extended


def small(cls, change, task=None, **settings):
    env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
    task = task or rl.RLTask(env, n_envs=4, max_steps=12)
    return extended(cls, change)(task, **catalog.small(cls, n_eval_episodes=0, **settings))


def toy(change, task=None, **settings):
    task = task or rl.RLTask(Signs(), n_envs=4)
    return extended(catalog.VPG, change)(task, model_fn=Linear, n_eval_episodes=0, **settings)


def fitting(name, network, loss, n_steps=1, **parts):
    """Returns an update of plain descent at the rate 0.25, with the network's output as `guess`."""
    rule = core.gradient_step(name, rl.optimizers.SGD(0.25))
    fields = {"guess": lambda f: f.for_each_step(f.call(network).outputs)}
    return core.Update(
        name,
        [network],
        losses={f"{name}_loss": loss},
        fields=fields,
        step_rule=rule,
        n_steps=n_steps,
        **parts,
    )


def counting_and_guessing(algorithm, build):
    """Counts the steps, marks each with a 3, and fits a number to that mark."""

    def count(state, new):
        state = state.with_extras(n_seen=state.extras["n_seen"] + new.mask.sum())
        state = state.logging({"own/n_seen": state.extras["n_seen"]})
        return state, new.with_extras(mark=jnp.full(new.mask.shape, 3.0))

    guess = build.auxiliary("guess", tl.Weights(tl.ConstantInitializer(1.0)))
    update = fitting("guess", guess, tl.Fn("Miss", lambda guess, mark: (guess - mark) ** 2))
    return algorithm.with_extras(n_seen=0).with_process(count).with_update(update)


@pytest.mark.integration
@catalog.for_each(catalog.TRAINERS[:-1], quick=[PPO, catalog.DQN])
def test_state_a_process_and_an_update_join_a_trainer_and_resume(cls, tmp_path):
    make = lambda: small(cls, counting_and_guessing, output_dir=tmp_path)  # noqa: E731
    train(make(), 2)
    trainer = train(make(), 1, report_every=1)
    assert latest(trainer, "own/n_seen") == trainer.n_interactions
    n_steps = 2 if cls in catalog.REPLAY else 3  # Its first epoch only warms up.
    assert trainer.weights["guess"] == pytest.approx(3 - 2 * 0.5**n_steps)
    plain = train(catalog.make_small(cls, n_eval_episodes=0), 3).weights
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6),
        plain,
        {path: trainer.weights[path] for path in plain},
    )


def test_a_process_follows_the_reward_layer_and_changes_what_is_learned_but_not_the_logs():
    def doubled(state, new):
        return state, new._replace(rewards=2 * new.rewards)

    trainer = toy(
        lambda algorithm, _: algorithm.with_process(doubled),
        reward_layer=tl.Fn("Three", lambda rewards: 3 + 0 * rewards),
        extra_metrics={"policy/learned": tl.Select(["rewards"])},
    )
    assert latest(train(trainer), "metrics/learned") == 6
    assert latest(trainer, "rl/avg_return") == latest(train(toy(lambda x, _: x)), "rl/avg_return")


class Costly(Signs):
    def step(self, state, action, key):
        return *super().step(state, action, key), {"cost": 2.0 * action}


@probes.on_both_paths
def test_a_process_reads_the_infos_of_a_jax_environment(backend):
    def keep(state, new):
        return state, new.with_extras(excess=new.info("cost") - 2 * new.actions + 5)

    task = rl.RLTask(Costly(), n_envs=4, backend=backend, info_keys=["cost", "absent"])
    metrics = {"policy/excess": tl.Select(["excess"]), "policy/ones": tl.Select(["actions"])}
    trainer = train(toy(lambda x, _: x.with_process(keep), task, extra_metrics=metrics))
    assert latest(trainer, "metrics/excess") == 5
    assert latest(trainer, "info/cost") == pytest.approx(2 * latest(trainer, "metrics/ones"))
    assert "info/absent" not in trainer.history


def test_after_step_sees_each_steps_fields_and_two_updates_keep_their_own_targets():
    def change(algorithm, build):
        def note(state, guess):
            state = state.with_extras(total=state.extras["total"] + guess.mean())
            return state.logging({"own/total": state.extras["total"]})

        for name, tau, after_step in [("slow", 0.5, [note]), ("copied", 1.0, [])]:
            network = build.auxiliary(name, tl.Weights(tl.ConstantInitializer(8.0)))
            square, targets = (
                tl.Fn("Square", lambda guess: guess**2),
                core.TargetNetworks([network], tau),
            )
            update = fitting(name, network, square, 2, after_step=after_step, targets=targets)
            algorithm = algorithm.with_update(update)
        return algorithm.with_extras(total=0.0)

    trainer = train(toy(change))
    assert latest(trainer, "own/total") == (8 + 12) / 2  # The weights go 8, 4, 2.
    assert jax.device_get(trainer._state.target_weights) == {"slow": 4, "copied": 2}


def test_changes_replace_and_remove_terms_and_an_update_goes_where_it_is_put():
    def change(algorithm, build):
        network = build.auxiliary("first", tl.Weights())
        first = fitting("first", network, tl.Select(["guess"]))
        return algorithm.with_update(first, before="policy").with_changes(
            "policy",
            losses={"policy_loss": tl.Fn("Seven", lambda log_probs: 7 + 0 * log_probs)},
            metrics={"policy_entropy": None},
            n_steps=3,
        )

    trainer = train(
        toy(change, extra_metrics={"first/twice": tl.Fn("Twice", lambda guess: 2 * guess)})
    )
    assert trainer.describe().index("Update 'first'") < trainer.describe().index("Update 'policy'")
    assert latest(trainer, "metrics/policy_loss") == 7
    assert latest(trainer, "training/policy/steps_per_epoch") == 3
    assert latest(trainer, "metrics/twice") == 2 * trainer.weights["first"] == -0.5
    assert "metrics/policy_entropy" not in trainer.history


def Contrary():
    return tl.Fn("Contrary", lambda logits: -logits + jnp.array([[[0.0, 30.0]]]))


@pytest.mark.integration
def test_an_acting_layer_of_ones_own_acts_and_is_loaded_and_exported(tmp_path):
    trainer = toy(
        lambda algorithm, _: algorithm.with_acting(Contrary()),
        output_dir=tmp_path / "run",
        extra_metrics={"policy/ones": tl.Select(["actions"])},
    )
    assert latest(train(trainer), "metrics/ones") == 1
    assert latest(trainer, "metrics/policy_entropy") == pytest.approx(np.log(2), abs=0.01)
    with pytest.raises(UsageError, match=r"uses Contrary.*load_policy\(output_dir, top=\.\.\.\)"):
        rl.load_policy(tmp_path / "run")
    with pytest.raises(UsageError, match="no place for Contrary"):
        rl.load_policy(tmp_path / "run", top=[Contrary(), Contrary()])
    policy = rl.load_policy(tmp_path / "run", top=[Contrary()])
    assert [policy.act([sign]) for sign in (-1, 1)] == [1, 1]
    assert workflows.export_policy(policy, "onnx", tmp_path / "policy.onnx").is_checked


def test_an_acting_layer_with_variables_keeps_its_path_when_it_is_loaded(tmp_path):
    bias = tl.Dense(2, bias_initializer=tl.ConstantInitializer(1.0))
    trainer = train(toy(lambda algorithm, _: algorithm.with_acting(bias), output_dir=tmp_path))
    loaded = rl.load_policy(tmp_path).weights
    jax.tree.map(np.testing.assert_array_equal, loaded, trainer.to_policy().weights)
    np.testing.assert_array_equal(loaded[1][1], [1, 1])


def from_the_manual(*names):
    """Returns the definitions on the page about the core, without running what trains."""
    namespace = {"__name__": __name__}
    for block in blocks(ROOT / "docs/core.md", "python"):
        definitions = "\n\n\n".join(block.split("\n\n\n")[:-1])
        exec(definitions, namespace)
    return [namespace[name] for name in names]


@pytest.mark.integration
def test_the_manuals_buffer_learns_the_rooms_and_gets_its_priorities_written():
    from tests.trainers.test_probes import check_rooms, hastened

    (cls,) = from_the_manual("SurprisedDQN")
    trainer = cls(
        probes.rooms_task("jax"), **catalog._arguments(catalog.DQN, **hastened(catalog.DQN))
    )
    check_rooms(train(trainer, 53), catalog.DQN)
    priorities = np.asarray(trainer._state.buffer["priorities"])
    assert 0.01 <= priorities.min() < 0.02


class Coin:
    """One step, which pays 1 or 0 by chance. The expectile at each level is that level."""

    observation_space, max_steps = probes.JaxAim.observation_space, 1

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return (jnp.ones(1),) * 2

    def step(self, state, action, key):
        return state, state, 1.0 * jax.random.bernoulli(key), True


@pytest.mark.integration
@catalog.for_each([SAC, catalog.DQN, PPO], quick=[catalog.DQN, PPO])
def test_a_head_and_its_error_learn_known_expectiles(cls):
    head, levels = from_the_manual("expectiles", "LEVELS")
    task = rl.RLTask(Coin(catalog.choice(cls)), n_envs=256)
    settings = {
        "value_lr_schedule": rl.lr_schedules.linear_decay(0.01, 600),
        "value_batch_size": 256,
    }
    settings |= {"value_train_steps_per_epoch": 30, "n_interactions_per_epoch": 1024}
    settings |= {"value_body": list, "exploration_rate": 1.0} if cls is catalog.DQN else {}
    trainer = cls(task, value_head=head, **settings)
    predictions = train(trainer, 21).sample_fields("value")["predictions"]
    np.testing.assert_allclose(predictions.reshape(-1, 5).mean(axis=0), levels, atol=0.04)


def with_process(step, **extras):
    return lambda algorithm, _: algorithm.with_extras(**extras).with_process(step)


def with_policy(**changes):
    return lambda algorithm, _: algorithm.with_changes("policy", **changes)


def host_code(state, new):
    return state, new._replace(rewards=np.sign(new.rewards))


def reading_another_network(algorithm, build):
    other = build.network("other", tl.Dense(1))
    fields = {"other": lambda f: f.result_of(other).outputs[..., 0]}
    return algorithm.with_changes("policy", fields=fields, losses={"other": tl.Select(["other"])})


MISTAKES = {
    r"Extended\.declare must return a core\.Algorithm, but returns None": lambda *_: None,
    "must begin with what build.policy returned": lambda x, _: dataclasses.replace(
        x, actor=x.actor.network
    ),
    "needs at least one update": lambda x, _: dataclasses.replace(x, updates=[]),
    "2 updates named 'policy'": lambda x, _: x.with_update(x.updates[0]),
    "no update 'polcy'. Did you mean 'policy'": lambda x, _: x.with_changes("polcy"),
    "their attribute `network`": lambda x, _: x.with_changes("policy", networks=[x.actor]),
    "two networks named 'policy'": lambda _, build: build.network("policy", tl.Dense(1)),
    r"network 'cost' must map .* to \[B, T, 1\]": lambda _, build: build.network(
        "cost", tl.Dense(2)
    ),
    "calls build.policy twice": lambda x, build: build.policy(Linear, x.actor.distribution),
    r"acting layers must map .* to \[B, T, 2\]": lambda x, _: x.with_acting(tl.Dense(3)),
    "an extra 'n' already": lambda x, _: x.with_extras(n=0).with_extras(n=1),
    r"must return \(state, trajectory\)": with_process(lambda state, new: new),
    "must return the state, but returns a Trajectory": with_process(lambda state, new: (new, new)),
    "host_code failed: it runs host code": with_process(host_code),
    r"changes state.extras from {n: int32\[\]} to {n: float32\[\]}": with_process(
        lambda state, new: (state.with_extras(n=0.5), new), n=0
    ),
    r"must return rewards for each step, \[8, 6\]": with_process(
        lambda state, new: (state, new._replace(rewards=new.rewards[..., None]))
    ),
    "must return bonus for each step": with_process(
        lambda state, new: (state, new.with_extras(bonus=1.0))
    ),
    r"info\['cost'\]. Add that to RLTask.info_keys": with_process(
        lambda state, new: new.info("cost")
    ),
    "Only `process` can call `info`": with_policy(prepare=[lambda state, rows: rows.info("cost")]),
    "the field 'entropy' failed: ZeroDivisionError": with_policy(
        fields={"entropy": lambda _: 1 / 0}
    ),
    "my_loss must say which fields it reads": with_policy(losses={"my_loss": tl.Dense(1)}),
    "'entropy' reads 'log_probs' reads 'entropy'": with_policy(
        fields={"entropy": lambda f: f["log_probs"], "log_probs": lambda f: f["entropy"]}
    ),
    "'own' reads itself, but replaces none": with_policy(
        fields={"own": lambda f: f["own"]}, metrics={"own": tl.Select(["own"])}
    ),
    "No term reads the field 'next_observations', so replacing": with_policy(
        fields={"next_observations": lambda f: f["observations"]}
    ),
    "No term reads the field 'dist_input'. Did you mean 'dist_inputs'": with_policy(
        fields={"dist_input": lambda f: 2 * f["dist_inputs"]}
    ),
    "the field 'entropy' must have a value for each step.*for_each_step": with_policy(
        fields={"entropy": lambda _: jnp.zeros(())}
    ),
    "No loss of the update 'policy' has a gradient .* network 'policy'": lambda x, _: (
        x.with_changes(
            "policy", fields={"dist_inputs": lambda f: f.frozen(x.actor.network).outputs}
        )
    ),
    "network 'other', but no update trains that": reading_another_network,
    r"value_of\(run, actions\) failed: TypeError": lambda x, _: dataclasses.replace(
        x, value_of=lambda run: run(x.actor.network).outputs[..., 0]
    ),
    r"value_of must return one value for each step.*\[3, 1, 2\]": lambda x, _: dataclasses.replace(
        x, value_of=lambda run, actions: run(x.actor.network).outputs
    ),
    "Ring.n_slots is 3, but each environment needs at least 14": lambda x, _: dataclasses.replace(
        x, buffer=rl.buffers.Ring(3, 0.9)
    ),
    "TargetNetworks.tau must be a number from 0 to 1": lambda x, _: core.TargetNetworks([], 2.0),
    "policy has no target network": lambda x, _: x.with_changes(
        "policy", fields={"entropy": lambda f: f.target(x.actor.network)}
    ),
}


@pytest.mark.parametrize(("message", "change"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_named_when_the_trainer_is_made(message, change):
    with pytest.raises(UsageError, match=message):
        toy(change)


def test_a_field_replaces_a_stored_or_derived_one_and_can_read_what_it_replaces():
    def shifted(algorithm, _):
        for name, shift in [("n_step_rewards", 100), ("returns", 20), ("returns", 3)]:
            fields = {name: lambda f, name=name, shift=shift: f[name] + shift}
            algorithm = algorithm.with_changes("value", fields=fields)
        return algorithm

    plain, changed = (
        small(catalog.DQN, change).sample_fields("value") for change in (lambda x, _: x, shifted)
    )
    np.testing.assert_allclose(changed["returns"] - plain["returns"], 123, rtol=1e-6)
    np.testing.assert_allclose(changed["td_errors"] - plain["td_errors"], -123, rtol=1e-6)


def test_a_field_can_read_one_that_every_update_is_given():
    shifted = with_policy(
        fields={"actions": lambda f: f["actions"] + 10}, metrics={"seen": tl.Select(["actions"])}
    )
    fields = toy(shifted).sample_fields()
    np.testing.assert_array_equal(fields["actions"], fields["raw_actions"] + 10)


def test_a_default_epoch_cannot_overrule_the_tasks_environments():
    class Lonely(PPO):
        def default_epoch(self):
            return core.EpochShape(1, 16, whole_episodes=False)

    with pytest.raises(UsageError, match=r"asks for 1 environments, but RLTask\.n_envs is 4"):
        Lonely(rl.RLTask("CartPole-v1", n_envs=4))


def test_settings_without_their_decorator_are_refused():
    class Forgetful(PPO):
        body: rl.settings.LayerSource = rl.models.MLPBody

    with pytest.raises(UsageError, match=r"declares body as a setting\. Decorate the class"):
        Forgetful(rl.RLTask("CartPole-v1"))


def test_a_fraction_of_a_step_is_refused_in_phases():
    with pytest.raises(UsageError, match=r"0\.5 steps in an epoch"):
        toy(with_policy(n_steps=Fraction(1, 2)))


def test_a_process_that_gives_no_finite_reward_is_named():
    def explode(state, new):
        return state, new._replace(rewards=new.rewards / 0)

    with pytest.raises(TrainingError, match="The output of explode is not finite"):
        train(toy(with_process(explode)))


def test_what_would_break_a_trainers_own_promise_is_refused():
    def remembering(algorithm, build):
        build.network("other", [tl.GRU(2), tl.Dense(1)])
        return algorithm

    def moving(algorithm, build):
        return algorithm.with_update(
            dataclasses.replace(
                algorithm.policy_update,
                name="again",
                metrics={},
                losses={"more": tl.Select(["entropy"])},
            )
        )

    with pytest.raises(UsageError, match="memory, which single transitions cannot train"):
        small(catalog.DQN, remembering)
    with pytest.raises(UsageError, match="with the again update, whose steps would break TRPO's"):
        small(catalog.TRPO, moving)
    with pytest.raises(UsageError, match="would come too late"):
        small(catalog.MAML, with_process(lambda state, new: (state, new)))
