"""In TensorFlow, an export takes the actions that its policy takes.

Each check runs in a process of its own, so that TensorFlow shares none with other tests.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from tests.trainers import catalog
from tests.workflows import export_samples as samples
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows.exports import export_policy

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="needs the extra `tensorflow`"
)


def assert_exports(policy, path, **options):
    assert export_policy(policy, "saved_model", path).is_checked
    samples.assert_same_actions(policy, path, **options)


def check_policies(folder, *names):
    for name in names:
        assert_exports(samples.POLICIES[name](), folder / name)


def check_trainers(folder):
    for cls in catalog.TRAINERS:
        assert_exports(samples.trained(cls, folder / f"{cls.__name__}_run"), folder / cls.__name__)


def check_what_onnx_lacks(folder):
    spectrum = tl.Fn("Spectrum", lambda x: jnp.sort(abs(jnp.fft.fft(x))))
    assert_exports(samples.with_layers(lambda: spectrum), folder / "policy")


def check_bfloat16(folder):
    policy = samples.with_layers(lambda: tl.Dense(5, use_bfloat16=True))
    assert_exports(policy, folder / "policy", tolerance=2**-5)


def check_replacing(folder):
    out = folder / "policy"
    out.mkdir()
    export_policy(samples.policy_of(), "saved_model", out)
    policy = samples.with_layers(lambda: tl.FrameStack(2), tl.BreakOnNonFinite)
    assert_exports(policy, out)
    assert b"trax_rl_ext/layers" not in (out / "saved_model.pb").read_bytes(), "it holds our paths"
    (out / "assets/notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="Give another --out"):
        export_policy(policy, "saved_model", out)
    assert (out / "assets/notes.txt").read_text() == "mine"


def run_apart(check, folder, *arguments):
    module = "tests.workflows.test_export_saved_model"
    command = [sys.executable, "-m", module, check.__name__, folder, *arguments]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


def test_a_policy_with_memory_replaces_only_an_untouched_export(tmp_path):
    run_apart(check_replacing, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("share", range(4))
def test_layers_and_spaces(share, tmp_path):
    run_apart(check_policies, tmp_path, *list(samples.POLICIES)[share::4])


@pytest.mark.slow
@pytest.mark.parametrize("check", [check_trainers, check_what_onnx_lacks, check_bfloat16])
def test_other_policies(check, tmp_path):
    run_apart(check, tmp_path)


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)  # As in other tests, for speed.
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
