"""`export_policy`: traces a policy, writes it, checks what was written, and only then keeps it."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from trax_rl_ext.checks import check
from trax_rl_ext.config import user_modules
from trax_rl_ext.errors import UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.records import own_parts
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.workflows.exports import destination, onnx_file, saved_model
from trax_rl_ext.workflows.exports.interface import Port
from trax_rl_ext.workflows.exports.program import Program, trace_policy
from trax_rl_ext.workflows.exports.verification import Runner, find_difference
from trax_rl_ext.workflows.loading import load_policy
from trax_rl_ext.workflows.players import load_own_policy
from trax_rl_ext.workflows.stored_configs import StoredConfig

_logger = logging.getLogger(__name__)

_IMPORT_ADVICE = "If its config.gin names that code, --import=MODULE serves too."

FormatName = Literal["onnx", "saved_model"]


class _Format(Protocol):
    RUNTIME: str

    def write(self, program: Program, path: Path) -> None: ...
    def is_replaceable(self, path: Path) -> bool: ...
    def load(self, path: Path) -> Runner | None: ...


_FORMATS: dict[str, _Format] = {"onnx": onnx_file, "saved_model": saved_model}


@dataclasses.dataclass(frozen=True)
class Export:
    """What was written. Printed, it lists the inputs and outputs and says how to use them."""

    path: Path
    inputs: list[Port]
    outputs: list[Port]
    usage: str
    is_checked: bool
    """Whether it was run and compared with the policy, which takes its runtime."""

    def __str__(self) -> str:
        checked = ", and checked that it acts as the policy does" if self.is_checked else ""
        inputs = [f"  input   {port}" for port in self.inputs]
        outputs = [f"  output  {port}" for port in self.outputs]
        return "\n".join([f"Wrote {self.path}{checked}.", *inputs, *outputs, self.usage])


def export_policy(
    policy_or_output_dir: TrainedPolicy | str | Path,
    format: FormatName,
    out: str | Path,
    *,
    imports: Sequence[str] = (),
) -> Export:
    """Writes a policy's greedy actions as a model that runs without this package.

    If that fails, `out` is left as it was.

    Args:
        policy_or_output_dir: a policy, or the run folder whose newest one is meant.
        format: "onnx" for a file, or "saved_model" for a folder that TensorFlow loads.
        out: where it goes. Only an earlier export in the same format is replaced.
        imports: the modules, or the script, with your own layers. Gin's configuration is then
            replaced by the run's.
    """
    chosen = _FORMATS[check("--format", format, FormatName)]
    with destination.drafting(out, chosen.is_replaceable) as draft:
        policy = _as_policy(policy_or_output_dir, imports)
        program = trace_policy(policy)
        chosen.write(program, draft)
        is_checked = _check(policy, program, chosen, draft)
    interface = program.interface
    return Export(Path(out), interface.inputs, interface.outputs, interface.usage, is_checked)


def _as_policy(source: object, imports: Sequence[str]) -> TrainedPolicy:
    if isinstance(source, TrainedPolicy):
        return source
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"export_policy takes a policy or a run folder, not {type(source).__name__}. "
            "From a trainer, pass trainer.to_policy()."
        )
    user_modules.import_named(imports, [output_dir := os.fspath(source)])
    try:
        return load_policy(output_dir)
    except UsageError as error:
        if not imports:
            raise UsageError(
                f"{error} Then pass that policy to export_policy, in Python.\n{_advice(output_dir)}"
            ) from error
    return load_own_policy(output_dir, imports)


def _advice(output_dir: str) -> str:
    config = StoredConfig.read(RunFolder(output_dir).path / "config.gin")
    own = StoredPolicy.exists(output_dir) and StoredPolicy.read(output_dir).own("policy")
    modules = {*own_parts.modules_in(own), *config.missing_modules}
    return own_parts.import_advice(modules) if modules else _IMPORT_ADVICE


def _check(policy: TrainedPolicy, program: Program, chosen: _Format, draft: Path) -> bool:
    """Returns whether the export could be compared, and raises `UsageError` if it differs."""
    advice = f"Nothing was written. Upgrade {chosen.RUNTIME}, or try the other --format."
    try:
        run = chosen.load(draft)
        difference = None if run is None else find_difference(policy, program, run)
    except Exception as error:  # The runtimes' errors have no nearer base in common.
        raise UsageError(f"{chosen.RUNTIME} cannot run the export: {error}\n{advice}") from error
    if difference:
        raise UsageError(f"In {chosen.RUNTIME}, the export {difference}. {advice}")
    if run is None:
        _logger.warning("The export is unchecked. To check it: pip install %s", chosen.RUNTIME)
    return run is not None
