"""The entry of `trax-rl`, and its flags.

It lies outside the package so that `--help` need not wait for JAX: importing the package must load
all of it, to make its names known to gin.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

USAGE = """trax-rl: reinforcement learning from gin files.

trax-rl train --config_file=NAME_OR_PATH [--config=BINDING]... --output_dir=DIR
              [--seed=0] [--n_seeds=1] [--sweep='KEY=[VALUE, ...]']... [--tracker=wandb|mlflow]
                                                train, or resume what is in DIR
trax-rl tune --config_file=NAME_OR_PATH --search='KEY=log_uniform(A, B)'... --output_dir=DIR
             [--n_trials=27] [--method=halving|pbt|tpe] [--n_seeds=1]
                                                search settings, and write DIR/best.gin
trax-rl discover --config_file=NAME_OR_PATH --output_dir=DIR [--sweep='RLTask.env=[...]']
                                                learn a loss, and write DIR/best.gin
trax-rl evaluate DIR [--n_episodes=10] [--video=FILE] [--record=DATASET] [--import=MODULE]...
                                                score the saved policy
trax-rl report DIR... --out=FILE.html|FILE.csv  compare the runs below each DIR
trax-rl export DIR --format=onnx|saved_model --out=PATH [--import=MODULE]...
                                                write a policy that runs without this package
trax-rl check --config_file=NAME_OR_PATH [--config=BINDING]...
                                                validate, and print networks and losses
trax-rl list                                    show the shipped configs
"""


def main(first_arguments: Sequence[str] = ()) -> int:
    """Runs the command line as a process's only work, and returns its exit status."""
    arguments = [*first_arguments, *sys.argv[1:]]
    if answer_help(arguments):
        return 0
    # Importing and tracing make millions of objects that stay, and looking through them for
    # garbage, again and again and then at the exit, takes about a second.
    gc.disable()
    atexit.register(_skip_the_last_collection)
    # Any other may share a GPU with a run, and needs little of its memory.
    if {"train", "tune", "discover"}.isdisjoint(arguments):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from trax_rl_ext import cli

    gc.freeze()
    gc.set_threshold(200_000)
    gc.enable()
    return cli.main(arguments)


def _skip_the_last_collection() -> None:
    if "ale_py" not in sys.modules:  # It would report each emulator that is left as a leak.
        gc.freeze()


def answer_help(arguments: Sequence[str]) -> bool:
    """Prints the help if that is asked for, and returns whether it was."""
    is_asked = not {"-h", "--help", "--helpfull"}.isdisjoint(arguments)
    if is_asked:
        print(USAGE, define_flags().get_help(), sep="")
    return is_asked


def define_flags() -> flags.FlagValues:
    """Returns flags of our own, so that importing this module adds none to a user's binary."""
    options = flags.FlagValues()
    options.set_gnu_getopt()
    texts, text, number = flags.DEFINE_multi_string, flags.DEFINE_string, flags.DEFINE_integer
    switch = flags.DEFINE_boolean
    table: list[tuple[Callable[..., Any], str, Any, str]] = [
        (texts, "config_file", [], "A gin file or a shipped config's name."),
        (texts, "config", [], "A gin binding, applied after the files."),
        (texts, "sweep", [], "A binding to a list. Each combination goes to a folder in DIR."),
        (texts, "import", [], "A module of yours that evaluate, export or report needs for a run."),
        (texts, "tracker", [], "Also log to wandb[:PROJECT] or mlflow[:EXPERIMENT]."),
        (text, "output_dir", None, "The run folder, or a URL such as gs://bucket/run."),
        (number, "seed", 0, "The first random seed."),
        (number, "n_seeds", 1, "Above 1, seed K goes to DIR/seed_K."),
        (texts, "search", [], "KEY=uniform(A, B), KEY=log_uniform(A, B) or KEY=choice(X, Y, ...)."),
        (text, "method", "halving", "Of tune: halving, pbt or tpe."),
        (number, "n_trials", 27, "How many settings tune tries."),
        (number, "n_rounds", None, "Its rounds of halving, between copies, or of proposals."),
        (number, "n_fresh_seeds", None, "Test a search's result on so many: 10, or 32 for a loss."),
        (number, "n_episodes", 10, "How many an evaluation plays."),
        (
            flags.DEFINE_float,
            "temperature",
            0.0,
            "Of its actions: 0 is greedy, and 1 as in training.",
        ),
        (text, "video", None, "A .gif or .mp4 file for one more episode."),
        (text, "record", None, "The id of a Minari dataset to add the episodes to."),
        (text, "out", None, "Where a report or an export goes."),
        (text, "format", None, "Of an export: onnx or saved_model."),
        (switch, "allow_changes", False, "Resume a run that had other settings."),
        (switch, "disable_jit", False, "Compile nothing, so that a debugger sees values. Slow."),
        (switch, "jax_debug_nans", False, "Stop with a traceback where a NaN is made."),
        (switch, "distributed", False, "Join the other hosts of a Slurm job or a TPU pod."),
        (text, "coordinator_address", None, "Elsewhere, HOST:PORT of the first of several hosts."),
        (number, "num_processes", None, "How many hosts there are."),
        (number, "process_id", None, "Which of them this is, from 0."),
    ]
    for define, name, default, meaning in table:
        define(name, default, meaning, flag_values=options)
    return options


if __name__ == "__main__":
    sys.exit(main())
