"""What an export says of itself, how it checks itself, and what it does to the files around it."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.workflows import export_samples as samples
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.workflows.exports import destination, export_policy, onnx_rules
from trax_rl_ext.workflows.exports.interface import Interface

SAVED_RUN = Path(__file__).parents[1] / "data/format_1/ppo"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain():
    return samples.policy_of(actions=Discrete(3))


@pytest.fixture(scope="module")
def recurrent():
    return samples.POLICIES["GRU"]()


def contents():
    return {str(x): x.is_file() and x.read_bytes() for x in Path().rglob("*")}


def ports(found):
    return [(port.name, port.type, port.shape) for port in found]


def test_a_feed_forward_policy_maps_any_number_of_observations_to_actions(plain):
    export_policy(plain, "onnx", "new/folder/policy.onnx")
    session = onnxruntime.InferenceSession("new/folder/policy.onnx")
    assert ports(session.get_inputs()) == [("observation", "tensor(float)", ["batch", 4])]
    assert ports(session.get_outputs()) == [("action", "tensor(int64)", ["batch"])]
    for n_rows in (1, 4, 33):
        batch = np.random.default_rng(n_rows).standard_normal((n_rows, 4), np.float32)
        (actions,) = session.run(None, {"observation": batch})
        assert actions.tolist() == [plain.act(row) for row in batch]
    assert set(contents()) == {"new", "new/folder", "new/folder/policy.onnx"}


def test_a_run_folder_stands_for_its_policy():
    export_policy(SAVED_RUN, "onnx", "from_folder.onnx")
    export_policy(rl.load_policy(SAVED_RUN), "onnx", "from_policy.onnx")
    assert Path("from_folder.onnx").read_bytes() == Path("from_policy.onnx").read_bytes()


def test_a_file_says_how_to_start_an_episode_and_a_start_forgets_memory(recurrent):
    export = export_policy(recurrent, "onnx", "policy.onnx")
    model = onnx.load("policy.onnx")
    assert [x.name for x in model.graph.input] == ["observation", "starts", "memory_0"]
    assert [x.name for x in model.graph.output] == ["action", "next_memory_0"]
    assert "GRU" in model.graph.input[2].doc_string
    for text in (model.doc_string, json.loads(model.metadata_props[0].value)["usage"], str(export)):
        assert "Set starts to true" in text
        assert "zeros for each memory_N" in text
    assert "memory_0: float32[batch, 5]" in str(export)
    inputs = {
        "observation": np.ones((3, 4), np.float32),
        "starts": np.array([True, True, False]),
        "memory_0": np.float32([[0] * 5, [0.7] * 5, [0.7] * 5]),
    }
    blank, forgotten, kept = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0]
    np.testing.assert_allclose(forgotten, blank, atol=1e-6)
    assert np.abs(kept - blank).max() > 0.01


def test_parts_get_plain_and_distinct_names():
    one = Discrete(2)
    nested = Dict({"A-b": one, "a_b": one, "c": Tuple([one, Box(0, 1)])})
    interface = Interface(nested, Dict(mask=one), (), reads_starts=False)
    names = ["observation_a_b", "observation_a_b_", "observation_c_0", "observation_c_1"]
    assert [port.name for port in interface.inputs] == names
    assert "observation['c'][1]" in interface.inputs[-1].meaning


def test_exporting_does_not_disturb_a_policy_in_mid_episode(recurrent):
    def second_action(between):
        recurrent.reset()
        recurrent.act(np.ones(4))
        between()
        return recurrent.act(np.ones(4))

    exported = second_action(lambda: export_policy(recurrent, "onnx", "policy.onnx"))
    np.testing.assert_array_equal(exported, second_action(lambda: None))


def test_an_export_that_acts_otherwise_is_not_kept(recurrent, monkeypatch):
    export_policy(recurrent, "onnx", "policy.onnx")
    before = contents()
    monkeypatch.setitem(onnx_rules.RULES, "tanh", onnx_rules.RULES["sin"])
    with pytest.raises(UsageError, match=r"gives action = .* where the policy gives"):
        export_policy(recurrent, "onnx", "policy.onnx")
    assert contents() == before


def test_an_export_that_its_runtime_cannot_run_is_not_kept(plain, monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: 1 / 0)
    with pytest.raises(UsageError, match="onnxruntime cannot run the export: division by zero"):
        export_policy(plain, "onnx", "policy.onnx")
    assert contents() == {}


def test_without_the_runtime_an_export_is_kept_with_a_warning(plain, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert not export_policy(plain, "onnx", "policy.onnx").is_checked
    assert "pip install onnxruntime" in caplog.text
    assert set(contents()) == {"policy.onnx"}


@pytest.mark.parametrize(("format", "module"), [("onnx", "onnx"), ("saved_model", "tensorflow")])
def test_a_missing_extra_is_named(format, module, plain, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=f"pip install {module}"):
        export_policy(plain, format, "new/policy")
    assert contents() == {}


def test_the_extras_are_imported_only_when_used():
    code = (
        "import sys, trax_rl_ext.workflows.exports;"
        "sys.exit(bool({'onnx', 'onnxruntime', 'tensorflow'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("format", ["onnx", "saved_model"])
def test_a_layer_that_calls_python_is_refused_with_its_line(format):
    def on_host(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    policy = samples.with_layers(
        lambda: tl.Fn("OnHost", on_host), cls=catalog.DQN, actions=Discrete(2)
    )
    with pytest.raises(UsageError, match=r"calls back into Python at .*test_export.py.*on_host"):
        export_policy(policy, format, "new/policy")
    assert contents() == {}


@pytest.mark.slow
def test_a_run_with_layers_of_the_users_own_is_exported_from_python():
    settings = catalog.small(catalog.VPG, body=lambda: tl.Fn("Wave", lambda x: jnp.sin(x)))
    catalog.train(catalog.VPG(rl.RLTask("CartPole-v1"), output_dir="run", **settings))
    with pytest.raises(UsageError, match=r"load_policy\(output_dir, model=.*export_policy"):
        export_policy("run", "onnx", "policy.onnx")
    policy = rl.load_policy("run", model=settings["model_fn"])
    assert export_policy(policy, "onnx", "policy.onnx").is_checked


def test_wrong_arguments_are_named(plain):
    Path("file").write_text("mine")
    for arguments, message in [
        ((plain, "tflite", "out"), "--format must be one of 'onnx', 'saved_model'"),
        ((plain.actor, "onnx", "out"), r"not Actor.*to_policy\(\)"),
        ((plain, "onnx", ""), "--out must be a path"),
        ((plain, "onnx", None), "--out must be a path"),
        ((plain, "onnx", "memory://policy.onnx"), "--out must be a path"),
        ((plain, "onnx", "file/policy.onnx"), "Cannot write file/policy.onnx"),
    ]:
        with pytest.raises(UsageError, match=message):
            export_policy(*arguments)
    with pytest.raises(RunFolderError, match="nowhere"):
        export_policy("nowhere", "onnx", "out")
    assert contents() == {"file": b"mine"}


@pytest.mark.parametrize("format", ["onnx", "saved_model"])
@pytest.mark.parametrize("out", ["notes.txt", "empty", "other.onnx", "other", "link", "."])
def test_what_is_not_an_earlier_export_is_never_replaced(format, out, plain):
    Path("notes.txt").write_text("mine")
    Path("empty").touch()
    onnx.save(onnx.helper.make_model(onnx.GraphProto(), producer_name="other"), "other.onnx")
    Path("other").mkdir()
    Path("other/saved_model.pb").write_text("mine")
    Path("link").symlink_to("notes.txt")
    before = contents()
    with pytest.raises(UsageError, match="Give another --out, or remove it"):
        export_policy(plain, format, out)
    assert contents() == before


def test_an_earlier_export_is_replaced_through_a_link(plain, recurrent):
    export_policy(plain, "onnx", "policy.onnx")
    Path("latest").symlink_to("policy.onnx")
    export_policy(recurrent, "onnx", "latest")
    assert len(onnx.load("policy.onnx").graph.input) == 3
    assert Path("latest").is_symlink()


def write_folder(text, meanwhile=lambda: None):
    with destination.drafting("out", lambda path: not (path / "mine").exists()) as draft:
        draft.mkdir()
        (draft / text).write_text(text)
        meanwhile()


def test_a_folder_is_replaced_whole_or_put_back(monkeypatch):
    write_folder("first")
    write_folder("second")
    assert contents() == {"out": False, "out/second": b"second"}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_folder("third")
    assert contents() == {"out": False, "out/second": b"second"}


def test_a_file_that_comes_during_an_export_is_kept():
    write_folder("first")
    with pytest.raises(UsageError, match="Give another --out"):
        write_folder("second", meanwhile=Path("out/mine").touch)
    assert set(contents()) == {"out", "out/first", "out/mine"}
