"""The algorithms of docs/new_algorithm.md do what it says, and get all that shipped ones have."""

import importlib
import sys

import gin
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.runtime import samples
from tests.test_manual import ROOT, blocks
from tests.trainers.catalog import have_same_weights, train
from tests.trainers.test_public_core import private_names
from trax_rl_ext import layers as tl
from trax_rl_ext import workflows
from trax_rl_ext.errors import RunFolderError

PAGE = ROOT / "docs/new_algorithm.md"
CONFIGS = {
    "vmpo": ["train_rl.trainer = @VMPOTrainer", "RLTask.env = 'CartPole-v1'"],
    "dsac": [
        "train_rl.trainer = @DiscreteSACTrainer",
        "RLTask.env = 'CartPole-v1'",
        "dsac.DiscreteSACTrainer.n_warmup_interactions = 16",
        "dsac.DiscreteSACTrainer.buffer_size = 1000",
    ],
    "rnd": ["train_rl.trainer = @RNDTrainer", "RLTask.env = @Lock"],
    "lagrangian": [
        "train_rl.trainer = @LagrangianTrainer",
        "RLTask.env = @Car",
        "RLTask.info_keys = ['cost']",
    ],
}
EXAMPLES = dict(zip(CONFIGS, blocks(PAGE, "python"), strict=True))


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    """The examples without their last lines, which train, as a user's own files."""
    folder = tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        for name, code in EXAMPLES.items():
            (folder / f"{name}.py").write_text(code.partition("\ntrainer = ")[0], "utf-8")
        yield {name: importlib.import_module(name) for name in EXAMPLES}
    for name in EXAMPLES:
        del sys.modules[name]


def configure(name, *bindings):
    gin.clear_config()
    # The page's own test may have given gin classes of the same names.
    lines = [line.replace("@", f"@{name}.") for line in CONFIGS[name]]
    gin.parse_config([f"import {name}", *lines, *bindings])


def histories(tag, n_seeds):
    seen = {}

    def note(report):
        seen.setdefault(report["seed"], []).append(report.get(tag, 0))

    gin.bind_parameter("train_rl.callback", note)
    workflows.train_seeds(None, n_seeds=n_seeds)
    return np.array(list(seen.values()))


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_is_short_and_uses_only_public_names(code):
    assert len(code.splitlines()) < 100
    assert list(private_names(code)) == []


@pytest.mark.slow
def test_distillation_opens_the_lock_that_ppo_never_does(modules):
    configure("rnd", "train_rl.n_interactions = 50_000")
    assert (histories("rl/avg_return", 5)[:, -1] > 0.5).sum() >= 4
    configure("rnd", "train_rl.n_interactions = 200_000", "train_rl.trainer = @PPOTrainer")
    assert histories("rl/avg_return", 5).max() == 0


@pytest.mark.slow
def test_the_multiplier_holds_the_cost_at_a_limit_that_ppo_exceeds_twofold(modules):
    budget = "train_rl.n_interactions = 200_000", "train_rl.report_every = 25_000"
    configure("lagrangian", *budget)
    assert 50 * histories("info/cost", 5)[:, -1] == pytest.approx([15] * 5, rel=0.1)
    configure("lagrangian", *budget, "train_rl.trainer = @PPOTrainer")
    assert (50 * histories("info/cost", 5)[:, -1] > 2 * 15).all()


@pytest.mark.integration
@pytest.mark.parametrize(
    "name",
    [*(pytest.param(x, marks=pytest.mark.slow) for x in ("vmpo", "dsac")), "rnd", "lagrangian"],
)
def test_sixteen_seeds_resume_bit_for_bit(name, modules, tmp_path):
    for folder, n_epochs in [("parts", 2), ("parts", 4), ("whole", 4)]:
        configure(name, f"train_rl.n_epochs = {n_epochs}")
        workflows.train_seeds(tmp_path / folder, n_seeds=16)
    assert samples.digests(tmp_path / "parts") == samples.digests(tmp_path / "whole")
    assert len(set(samples.digests(tmp_path / "whole").values())) == 16
    assert samples.record(tmp_path / "parts/seed_3")[-1]["rl/n_epochs"] == 4


@pytest.mark.integration
def test_a_subclass_starts_from_a_shipped_config_and_its_run_repeats(modules, tmp_path):
    (config := tmp_path / "car.gin").write_text(
        blocks(PAGE, "gin")[0].replace("@", "@lagrangian.").replace("\nLag", "\nlagrangian.Lag")
    )
    workflows.load_config([config], ["train_rl.n_epochs = 1"])
    inherited = gin.query_parameter("PPOTrainer.policy_train_steps_per_epoch")
    first = workflows.train_rl(tmp_path / "first")
    assert (first.policy_train_steps_per_epoch, first.cost_limit) == (inherited, 10)
    assert inherited != rl.trainers.PPOTrainer.policy_train_steps_per_epoch

    workflows.load_config([tmp_path / "first/config.gin"])
    assert have_same_weights(workflows.train_rl(tmp_path / "again"), first)
    workflows.load_config([config], ["lagrangian.LagrangianTrainer.cost_limit = 11.0"])
    with pytest.raises(RunFolderError, match=r"cost_limit was 10\.0, and is 11\.0"):
        workflows.train_rl(tmp_path / "first")


@pytest.mark.integration
def test_a_new_trainer_takes_memory_and_extra_terms_and_loads_and_exports(modules, tmp_path):
    trainer = modules["vmpo"].VMPOTrainer(
        rl.RLTask("CartPole-v1"),
        output_dir=tmp_path / "run",
        policy_model=lambda policy_distribution: [tl.GRU(4), tl.Dense(2)],
        extra_losses={"policy/spread": tl.Fn("Spread", lambda entropy: -entropy)},
    )
    assert train(trainer).history["metrics/spread"][-1][1] < 0
    policy = rl.load_policy(tmp_path / "run")
    assert workflows.export_policy(policy, "onnx", tmp_path / "policy.onnx").is_checked


@pytest.mark.integration
def test_the_config_of_a_run_made_in_python_imports_its_trainer_and_repeats(modules, tmp_path):
    settings = {"seed": 3, "n_warmup_interactions": 16, "buffer_size": 1000, "n_eval_episodes": 0}
    task = rl.RLTask("CartPole-v1")
    first = modules["dsac"].DiscreteSACTrainer(task, output_dir=tmp_path / "first", **settings)
    train(first, 3)
    text = (tmp_path / "first/config.gin").read_text("utf-8")
    assert text.startswith("import dsac\n")
    assert "Trainer.seed" not in text
    workflows.load_config([tmp_path / "first/config.gin"])
    assert have_same_weights(workflows.train_rl(tmp_path / "again", seed=3), first)
