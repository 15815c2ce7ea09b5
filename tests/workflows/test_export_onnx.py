"""In onnxruntime, an export takes the actions that its policy takes."""

import pytest
from gymnasium.spaces import Discrete

from tests.trainers import catalog
from tests.workflows import export_samples as samples
from trax_rl_ext import layers as tl
from trax_rl_ext.workflows.exports import export_policy

pytestmark = pytest.mark.integration

QUICK = {"LSTM", "S5", "TransformerDecoder", "mask_in_info", "nested", "offsets", "debugging"}


def assert_exports(policy, folder, **options):
    assert export_policy(policy, "onnx", folder / "policy.onnx").is_checked
    samples.assert_same_actions(policy, folder / "policy.onnx", **options)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in samples.POLICIES],
)
def test_layers_and_spaces(name, tmp_path):
    assert_exports(samples.POLICIES[name](), tmp_path)


@catalog.for_each(catalog.TRAINERS, quick=[catalog.VPG])
def test_the_saved_policy_of_each_trainer(cls, tmp_path):
    settings = {"ensemble_size": 3, "dueling": True} if cls is catalog.DQN else {}
    assert_exports(samples.trained(cls, tmp_path / "run", **settings), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("actions", [samples.WIDE, Discrete(2)], ids=["Box", "Discrete"])
def test_products_in_bfloat16_agree_to_its_precision(actions, tmp_path):
    policy = samples.with_layers(lambda: tl.Dense(5, use_bfloat16=True), actions=actions)
    assert_exports(policy, tmp_path, tolerance=2**-5)
