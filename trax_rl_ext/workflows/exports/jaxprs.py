"""What exports must know of the parameters of JAX's primitives."""

from collections.abc import Mapping
from typing import Any

# The parameters that hold the programs of calls. No gradient is left to take, so they are inlined.
CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def scan_counts(parameters: Mapping[str, Any]) -> tuple[int, int]:
    """Returns how many of a scan's first operands are constant, and how many then are carried."""
    if "num_consts" in parameters:  # As JAX 0.10 has it, the last for Python 3.11.
        return parameters["num_consts"], parameters["num_carry"]
    constants, carried, _ = parameters["ft_in"].unpack()
    return len(constants), len(carried)
