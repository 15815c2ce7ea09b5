"""trax-rl: reinforcement learning from gin files.

trax-rl train --config_file=NAME_OR_PATH [--config=BINDING]... --output_dir=DIR
              [--seed=0] [--n_seeds=1]          train, or resume what is in DIR
trax-rl check --config_file=NAME_OR_PATH [--config=BINDING]...
                                                validate, and print networks and losses
trax-rl list                                    show the shipped configs
"""

import contextlib
import logging
import re
import signal
import sys
from collections.abc import Sequence

import jax
from absl import flags

from trax_rl_ext import workflows
from trax_rl_ext.errors import Error, UsageError, suggestion

# What gin adds to every exception that passes through a configurable.
_GIN_TRAIL = re.compile(r"\n  In call to configurable .*")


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
    options = _define_flags()
    if {"-h", "--help", "--helpfull"} & set(arguments):
        print(__doc__, options.get_help(), sep="")
        return
    command = options(["trax-rl", *arguments])[1:]
    with contextlib.ExitStack() as stack:
        if options.disable_jit:
            stack.enter_context(jax.disable_jit())
        if options.jax_debug_nans:
            stack.enter_context(jax.debug_nans(True))
        _run_command(command, options)


def _run_command(command: list[str], options: flags.FlagValues) -> None:
    match command:
        case ["train"]:
            if not options.output_dir:
                raise UsageError("train needs --output_dir=DIR, the folder to write the run to.")
            workflows.load_config(options.config_file, options.config)
            workflows.train_seeds(
                options.output_dir, options.seed, options.n_seeds, options.allow_changes
            )
        case ["check"]:
            workflows.load_config(options.config_file, options.config)
            print(workflows.check_config())
        case ["list"]:
            configs = workflows.shipped_configs()
            width = max(map(len, configs))
            print("\n".join(f"{name:{width}}  {about}" for name, about in configs.items()))
        case ["train" | "check" | "list", unexpected, *_]:
            raise UsageError(
                f"Unexpected argument {unexpected!r}. A config goes after --config_file=, and a "
                'binding in quotes: --config="RLTask.gamma = 0.9".'
            )
        case [unknown, *_]:
            advice = suggestion(unknown, ["train", "check", "list"])
            raise UsageError(f"There is no command {unknown!r}.{advice}\n{__doc__}")
        case _:
            raise UsageError(f"Give a command.\n{__doc__}")


def _define_flags() -> flags.FlagValues:
    """Returns flags of our own, so that importing this module adds none to a user's binary."""
    options = flags.FlagValues()
    options.set_gnu_getopt()
    flags.DEFINE_multi_string("config_file", [], "A gin file or a shipped config's name.", options)
    flags.DEFINE_multi_string("config", [], "A gin binding, applied after the files.", options)
    flags.DEFINE_string("output_dir", None, "The run folder.", options)
    flags.DEFINE_integer("seed", 0, "The first random seed.", flag_values=options)
    flags.DEFINE_integer("n_seeds", 1, "Above 1, seed K goes to DIR/seed_K.", flag_values=options)
    for name, meaning in [
        ("allow_changes", "Resume a run that had other settings."),
        ("disable_jit", "Compile nothing, so that print and a debugger see values. It is slow."),
        ("jax_debug_nans", "Stop with a traceback at the operation that makes a NaN."),
    ]:
        flags.DEFINE_boolean(name, False, meaning, options)
    return options


def _show_notices() -> None:
    logger = logging.getLogger(__package__)
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
