"""How the core's programs are compiled. XLA's options are chosen for each program and device."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax

from trax_rl_ext import shapes

Options = dict[str, Any]

_LARGEST_SMALL_OPERAND = 2**18
"""Elements. One core passes over that many in about the time that it takes to wake another."""
_LARGEST_SMALL_RESULT = 2**22
"""Elements. Unoptimised code makes that many in less time than optimising it would take."""
_PRODUCTS = ("dot_general", "conv_general_dilated")
_MOST_UNROLLED_EQUATIONS = 1200
"""A step of CartPole with a small network has 150, and one of Acrobot 360."""

_GPU_ALWAYS: Options = {
    # Scatters, convolutions and the choice of kernels would otherwise differ from run to run.
    "xla_gpu_deterministic_ops": True,
    # cuBLAS needs no compiling, and is faster than Triton's kernels unless those are tuned.
    "xla_gpu_enable_triton_gemm": False,
}
_GPU_LOOPS: Options = {
    # These turn a loop's slices into copies whose addresses the host must change in every turn.
    "xla_gpu_enable_dynamic_slice_fusion": False,
    "xla_disable_hlo_passes": "dynamic-slice-annotator,dynamic-slice-copy-fusion-async-wrapper",
}
_GPU_GRAPH: Options = {
    # A small kernel takes less time than its launch, so a whole program becomes one CUDA graph.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}


class Program:
    """A jitted function, which keeps the compiler options that suit its first arguments."""

    def __init__(self, function: Callable[..., Any], donated: tuple[int, ...]) -> None:
        self._function, self._donated = function, donated
        self._jitted: Any = None
        self.check: Callable[[jax.stages.Compiled], None] | None = None
        """Sees the program before it first runs, and may refuse it."""

    def __call__(self, *arguments: Any) -> Any:
        if self._jitted is None and jax.config.values["jax_disable_jit"]:
            return self._function(*arguments)
        if self.check is not None:
            self.compile(*arguments)
        return self._for(arguments)(*arguments)

    def compile(self, *arguments: Any) -> None:
        """Does what a first call with such arguments would wait for."""
        compiled = self.lower(*arguments).compile()
        if check := self.check:
            check(compiled)
            self.check = None

    def lower(self, *arguments: Any) -> jax.stages.Lowered:
        """Returns what a call with such arguments compiles."""
        return self._for(arguments).lower(*arguments)

    def _for(self, arguments: tuple[Any, ...]) -> Any:
        if self._jitted is None:
            # JAX remembers the trace, so the function runs only once.
            traced = jax.jit(self._function, donate_argnums=self._donated).trace(*arguments)
            self._jitted = jax.jit(
                self._function,
                donate_argnums=self._donated,
                compiler_options=options_for_many_calls(traced),
            )
        return self._jitted


def jit_in_place(function: Callable[..., Any]) -> Program:
    """Compiles a function that uses up its first argument, unless a NaN would have it run again."""
    return Program(function, donated=() if jax.debug_nans.value else (0,))


def jit_repeatably(
    function: Callable[..., Any], static_argnums: int | tuple[int, ...] | None = None
) -> Any:
    """Compiles a function that needs no options but a GPU's, which make it deterministic."""
    options = _for_device(cpu={}, gpu=_for_many_calls_of_a_gpu()) or None
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options)


def jit_stage(
    function: Callable[..., Any], static_argnums: int | tuple[int, ...]
) -> Callable[..., Any]:
    """Like `jit_repeatably`, for a function that is also a part of larger programs.

    JAX takes options only for a whole program, so those of the larger one then hold.
    """
    inner = jax.jit(function, static_argnums=static_argnums)
    # Not yet, since choosing the options starts the device, which an import must not.
    whole = functools.cache(lambda: jit_repeatably(function, static_argnums))

    @functools.wraps(function)
    def stage(*arguments: Any) -> Any:
        is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arguments))
        return (inner if is_traced else whole())(*arguments)

    return stage


def options_for_many_calls(traced: jax.stages.Traced) -> Options:
    """Returns the compiler options under which a program runs fastest."""
    # Level 3 takes a quarter longer to compile, and its code is no faster.
    options: Options = {"xla_backend_optimization_level": 2}
    if max(_sizes_in_products(traced.jaxpr), default=0) <= _LARGEST_SMALL_OPERAND:
        # Small arrays are not worth dividing among threads, nor summing in several stages.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner,tree_reduction_rewriter"
    return _for_device(cpu=options, gpu=_for_many_calls_of_a_gpu())


def options_for_one_call(traced: jax.stages.Traced) -> Options:
    """Returns those under which compiling and one call end soonest, for an initialisation."""
    is_small = sum(result.size for result in traced.jaxpr.out_avals) <= _LARGEST_SMALL_RESULT
    options: Options = {"xla_backend_optimization_level": 0 if is_small else 1}
    if is_small and jax.__version_info__ < (0, 11):  # Later ones may lack these quicker emitters.
        options["xla_cpu_use_fusion_emitters"] = False
    return _for_device(cpu=options, gpu=_GPU_ALWAYS)


def scan_unrolled(step: Callable[[Any, Any], Any], carry: Any, inputs: Any) -> tuple[Any, Any]:
    """Is `lax.scan`, but a GPU takes several small steps in each turn of the loop.

    A turn costs it as much as a small step. A large one is not worth compiling several times.
    """
    if jax.default_backend() != "gpu":
        return jax.lax.scan(step, carry, inputs)
    jitted = jax.jit(step)  # So that the loop finds this trace.
    traced = jitted.trace(carry, shapes.index(inputs, 0))
    n_fitting = _MOST_UNROLLED_EQUATIONS // sum(1 for _ in _equations(traced.jaxpr))
    unroll = max(n for n in (1, 2, 4) if n <= max(n_fitting, 1))
    return jax.lax.scan(jitted, carry, inputs, unroll=unroll)


def _for_many_calls_of_a_gpu() -> Options:
    """XLA's own way of launching stays wherever the whole graph has not been tested."""
    is_alone = jax.device_count() == 1 or isinstance(jax.default_device.value, jax.Device)
    is_tested = is_alone and jax.__version_info__ >= (0, 11)
    return _GPU_ALWAYS | _GPU_LOOPS | (_GPU_GRAPH if is_tested else {})


def _for_device(cpu: Options, gpu: Options) -> Options:
    """Returns the default device's options, but none that the user has chosen otherwise."""
    if jax.config.values["jax_disable_most_optimizations"]:
        cpu = {}
    options = {"cpu": cpu, "gpu": gpu}.get(jax.default_backend(), {})
    flags = os.getenv("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in flags}


def _sizes_in_products(jaxpr: Any) -> Iterator[int]:
    """Yields those of the operands and results, which show how large the networks' batches are."""
    for equation in _equations(jaxpr):
        if equation.primitive.name in _PRODUCTS:
            yield from (array.aval.size for array in (*equation.invars, *equation.outvars))


def _equations(jaxpr: Any) -> Iterator[Any]:
    """Yields those of its loops, branches and calls too."""
    for equation in jaxpr.eqns:
        yield equation
        for parameter in equation.params.values():
            for part in parameter if isinstance(parameter, tuple) else [parameter]:
                if hasattr(part, "eqns"):
                    yield from _equations(part)
