"""Runs the commands of `trax-rl`, and turns errors into a few lines and a status."""

import contextlib
import logging
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

import jax
from absl import flags

import trax_rl_command
from trax_rl_ext import workflows
from trax_rl_ext.compat import flags as trax_flags
from trax_rl_ext.config.user_modules import import_named
from trax_rl_ext.errors import Error, UsageError, suggestion
from trax_rl_ext.trackers.choosing import chosen
from trax_rl_ext.workflows.evaluation import describe_returns

# What gin adds to every exception that passes through a configurable.
_GIN_TRAIL = re.compile(r"\n  In call to configurable .*")
_COMMANDS = ("train", "tune", "discover", "evaluate", "report", "export", "check", "list")
_OF_SEARCHES = {
    "tune": ("seed", "n_seeds", "n_fresh_seeds", "n_trials", "method", "n_rounds"),
    "discover": ("seed", "n_seeds", "n_fresh_seeds", "sweep"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. A user's mistake prints no traceback."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    _show_notices()
    try:
        _run(arguments)
    except flags.Error as error:
        print(f"error: {error}\nRun `trax-rl --help` for the flags.", file=sys.stderr)
        return 2
    except Error as error:
        print(f"error: {_GIN_TRAIL.sub('', str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _run(arguments: list[str]) -> None:
    if trax_rl_command.answer_help(arguments):
        return
    options = trax_rl_command.define_flags()
    trax_flags.define(options)
    command = options(["trax-rl", *arguments])[1:]
    trax_flags.note_idle(options)
    _join_hosts(options)
    with contextlib.ExitStack() as stack:
        if options.disable_jit:
            stack.enter_context(jax.disable_jit())
        if options.jax_debug_nans:
            stack.enter_context(jax.debug_nans(True))
        _run_command(command, options)


def _run_command(command: list[str], options: flags.FlagValues) -> None:
    imports = options["import"].value or []
    match command:
        case ["train" | "tune" | "discover" | "check"] if imports:
            raise UsageError(
                "--import is for evaluate, export and report. To train with a module, write "
                f'`import {imports[0]}` in the gin file, or give --config="import {imports[0]}".'
            )
        case [name, *_] if options.tracker and name not in ("train", "check"):
            raise UsageError(f"--tracker is for train, and has no effect on {name}. Leave it out.")
        case [name, *_] if name in _COMMANDS and (idle := _idle_flags(name, options)):
            raise UsageError(f"--{idle[0]} has no effect on {name}. Leave it out.")
        case ["tune" | "discover" as name]:
            if not options.output_dir:
                raise UsageError(
                    f"{name} needs --output_dir=DIR, the folder to write its search to."
                )
            workflows.load_config(options.config_file, options.config)
            given: dict[str, Any] = {
                x: options[x].value for x in _OF_SEARCHES[name] if options[x].present
            }
            if name == "tune":
                print(workflows.tune(options.output_dir, options.search, **given))
            else:
                print(workflows.discover(options.output_dir, **given))
        case ["train"]:
            if not options.output_dir:
                raise UsageError("train needs --output_dir=DIR, the folder to write the run to.")
            workflows.load_config(options.config_file, options.config)
            workflows.train_seeds(
                options.output_dir,
                options.seed,
                options.n_seeds,
                options.allow_changes,
                options.sweep,
                tracker=options.tracker,
            )
        case ["check"]:
            chosen(options.tracker)
            workflows.load_config(options.config_file, options.config)
            if options.sweep:
                workflows.train_seeds(
                    None, n_seeds=options.n_seeds, sweep=options.sweep, dry_run=True
                )
            print(workflows.check_config())
        case ["evaluate", folder]:
            returns = workflows.evaluate_run(
                folder,
                options.n_episodes,
                options.seed,
                options.config_file,
                options.config,
                temperature=options.temperature,
                video=options.video,
                record=options.record,
                imports=imports,
            )
            print(describe_returns(returns))
        case ["evaluate", *_]:
            raise UsageError("evaluate takes one run folder, as in: trax-rl evaluate runs/ppo")
        case ["report", *folders]:
            import_named(imports, folders)
            print(workflows.reports.write_report(folders, options.out or ""))
        case ["export", folder] if options.format and options.out:
            print(workflows.export_policy(folder, options.format, options.out, imports=imports))
        case ["export", *_]:
            raise UsageError(
                "export takes one run folder, a format (onnx or saved_model) and a path, as in: "
                "trax-rl export runs/ppo --format=onnx --out=policy.onnx"
            )
        case ["list"]:
            configs = workflows.shipped_configs()
            width = max(map(len, configs))
            print("\n".join(f"{name:{width}}  {about}" for name, about in configs.items()))
        case ["train" | "tune" | "discover" | "check" | "list", unexpected, *_]:
            raise UsageError(
                f"Unexpected argument {unexpected!r}. A config goes after --config_file=, and a "
                'binding in quotes: --config="RLTask.gamma = 0.9".'
            )
        case [unknown, *_]:
            advice = suggestion(unknown, _COMMANDS)
            raise UsageError(f"There is no command {unknown!r}.{advice}\n{trax_rl_command.USAGE}")
        case _:
            raise UsageError(f"Give a command.\n{trax_rl_command.USAGE}")


def _idle_flags(command: str, options: flags.FlagValues) -> list[str]:
    """Returns the flags of searches that another command was given, and the reverse."""
    names = ["search", "n_trials", "method", "n_rounds", "n_fresh_seeds"]
    if command in _OF_SEARCHES:
        taken = [*_OF_SEARCHES[command], *["search"] * (command == "tune")]
        names = [x for x in (*names, "sweep", "allow_changes", "n_episodes") if x not in taken]
    return [name for name in names if options[name].present]


def _join_hosts(options: flags.FlagValues) -> None:
    given = options.coordinator_address, options.num_processes, options.process_id
    if options.distributed or given != (None, None, None):
        # JAX's own service would take SIGTERM for itself, and the run would not save.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            detection = None if options.distributed else "deactivate"
            jax.distributed.initialize(*given, cluster_detection_method=detection)
        except ValueError as error:
            raise UsageError(
                f"Cannot join the other hosts: {error} Outside Slurm and TPU pods, give "
                "--coordinator_address, --num_processes and --process_id."
            ) from error
        if options.n_seeds > 1 or options.sweep:
            # Once each knows its number, they part, so that none can hold up or end another.
            jax.devices()
            jax.distributed.shutdown()


def _show_notices() -> None:
    logger = logging.getLogger(__package__)
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
