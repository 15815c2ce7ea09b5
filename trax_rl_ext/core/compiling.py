"""How the core's programs are compiled. XLA's options are chosen for each program and device."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import jax

Options = dict[str, Any]

_LARGEST_SMALL_OPERAND = 2**18
"""Elements. One core passes over that many in about the time that it takes to wake another."""
_LARGEST_SMALL_RESULT = 2**22
"""Elements. Unoptimised code makes that many in less time than optimising it would take."""
_PRODUCTS = ("dot_general", "conv_general_dilated")


class Program:
    """A jitted function, which keeps the compiler options that suit its first arguments."""

    def __init__(self, function: Callable[..., Any], donated: tuple[int, ...]) -> None:
        self._function, self._donated = function, donated
        self._jitted: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._jitted is None and jax.config.values["jax_disable_jit"]:
            return self._function(*arguments)
        return self._for(arguments)(*arguments)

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


def jit_repeatably(function: Callable[..., Any]) -> Any:
    """Compiles a function that needs no options but those which make a GPU deterministic."""
    return jax.jit(function, compiler_options=_where_allowed({}) or None)


def options_for_many_calls(traced: jax.stages.Traced) -> Options:
    """Returns the compiler options under which a program runs fastest."""
    # Level 3 takes a quarter longer to compile, and its code is no faster.
    options: Options = {"xla_backend_optimization_level": 2}
    if max(_sizes_in_products(traced.jaxpr), default=0) <= _LARGEST_SMALL_OPERAND:
        # Small arrays are not worth dividing among threads, nor summing in several stages.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner,tree_reduction_rewriter"
    return _where_allowed(options)


def options_for_one_call(traced: jax.stages.Traced) -> Options:
    """Returns those under which compiling and one call end soonest, for an initialisation."""
    if sum(result.size for result in traced.jaxpr.out_avals) > _LARGEST_SMALL_RESULT:
        return _where_allowed({"xla_backend_optimization_level": 1})
    options: Options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):  # Later ones may lack the older, quicker emitters.
        options["xla_cpu_use_fusion_emitters"] = False
    return _where_allowed(options)


def _where_allowed(options: Options) -> Options:
    """Returns a CPU's options, or the device's own, but none that the user has chosen otherwise."""
    if jax.default_backend() == "gpu":
        # A GPU's scatters and convolutions would otherwise differ between two runs of one seed.
        options = {"xla_gpu_deterministic_ops": True}
    elif jax.default_backend() != "cpu" or jax.config.values["jax_disable_most_optimizations"]:
        return {}
    flags = os.getenv("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in flags}


def _sizes_in_products(jaxpr: Any) -> Iterator[int]:
    """Yields those of the operands and results, which show how large the networks' batches are."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in _PRODUCTS:
            yield from (array.aval.size for array in (*equation.invars, *equation.outvars))
        for parameter in equation.params.values():
            for part in parameter if isinstance(parameter, tuple) else [parameter]:
                if hasattr(part, "eqns"):
                    yield from _sizes_in_products(part)
