import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext.core import compiling

LEVEL, PASSES = "xla_backend_optimization_level", "xla_disable_hlo_passes"
DETERMINISTIC, GRAPHS = "xla_gpu_deterministic_ops", "xla_gpu_enable_command_buffer"

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="The options are a CPU's.")


@pytest.fixture(autouse=True)
def _optimise_as_outside_tests(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def powers(x):
    return jax.lax.fori_loop(0, 2, lambda _, y: jax.jit(jnp.dot)(y, x), x)


def traced(side):
    return jax.jit(powers).trace(jax.ShapeDtypeStruct((side, side), np.float32))


def test_a_program_is_traced_once_and_uses_its_argument_up():
    traces = []
    program = compiling.jit_in_place(lambda x: traces.append(x) or powers(x))
    x = 2 * jnp.eye(3)
    program.lower(x).compile()
    np.testing.assert_array_equal(program(program(x)), 2**9 * np.eye(3))
    assert len(traces) == 1
    assert x.is_deleted()


def test_a_program_runs_in_python_where_jit_is_disabled():
    with jax.disable_jit():
        assert compiling.jit_in_place(float)(jnp.ones(())) == 1


def test_only_small_programs_stay_on_one_thread():
    assert PASSES in compiling.options_for_many_calls(traced(64))
    assert PASSES not in compiling.options_for_many_calls(traced(1024))


def test_only_a_small_result_is_made_by_unoptimised_code():
    options = compiling.options_for_one_call(traced(2))
    assert options[LEVEL] == 0
    assert traced(2).lower().compile(options)(np.ones((2, 2), np.float32))[0, 0] == 4
    assert compiling.options_for_one_call(traced(4096))[LEVEL] > 0


def test_the_users_own_choices_hold(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--{LEVEL}=3")
    assert LEVEL not in compiling.options_for_many_calls(traced(2))
    jax.config.update("jax_disable_most_optimizations", True)
    assert not compiling.options_for_many_calls(traced(2))


def test_a_gpu_is_always_asked_to_be_deterministic_and_a_tpu_nothing(monkeypatch):
    choosers = [compiling.options_for_many_calls, compiling.options_for_one_call]
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert not any(choose(traced(2)) for choose in choosers)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for options in (choose(traced(2)) for choose in choosers):
        assert options[DETERMINISTIC]
        traced(2).lower().compile(options)  # XLA refuses an option that it does not know.


def test_a_program_is_one_graph_only_on_one_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    assert "WHILE" in compiling.options_for_many_calls(traced(2))[GRAPHS]
    with jax.default_device(None):
        assert GRAPHS not in compiling.options_for_many_calls(traced(2))


def test_a_stage_has_a_gpus_options_unless_it_is_part_of_a_larger_program(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    stage = compiling.jit_stage(lambda power, x: x**power, static_argnums=0)
    monkeypatch.setitem(compiling._GPU_ALWAYS, "xla_gpu_no_such_option", True)
    assert jax.jit(lambda x: stage(2, x))(3.0) == 9
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_gpu_no_such_option"):
        stage(2, 3.0)


@pytest.mark.parametrize(
    ("backend", "n_operations", "unroll"), [("gpu", 1, 4), ("gpu", 1000, 1), ("cpu", 1, 1)]
)
def test_only_a_gpu_unrolls_and_only_small_steps(backend, n_operations, unroll, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    traces = []

    def step(total, x):
        traces.append(x)
        return sum([x] * n_operations, total), total

    program = jax.jit(lambda xs: compiling.scan_unrolled(step, jnp.zeros((), int), xs))
    assert f"unroll={unroll}" in str(program.trace(np.arange(5)).jaxpr)
    assert program(np.arange(5))[1].tolist() == [n_operations * x for x in (0, 0, 1, 3, 6)]
    assert len(traces) == 1
