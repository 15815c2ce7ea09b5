"""Compares tape with segments of 10 steps, for each memory model, as Morad et al. (2024) did.

python -m benchmarks.memory [--task=NAME]... [--model=NAME]... [--n_seeds=3]
"""

import argparse
import functools
import statistics

from popgym.envs import RepeatFirst, RepeatPrevious

import trax_rl_ext as rl
from benchmarks import returns

MODELS = ["FFM", "LRU", "S5", "LinearAttention"]
BATCHINGS = [
    ["DQNTrainer.batching = 'tape'"],
    ["DQNTrainer.batching = 'segments'", "DQNTrainer.segment_length = 10"],
]
# Episodes of 103 steps instead of 51, and as many of them.
_TWO_DECKS = [
    "RLTask.env = @RepeatPrevious()",
    "RepeatPrevious.num_decks = 2",
    "RepeatPrevious.k = 10",
    "DQNTrainer.n_interactions_per_epoch = 412",
    "DQNTrainer.n_warmup_interactions = 206_000",
    "train_rl.n_interactions = 463_500",
]
TASKS = {
    "RepeatFirst": ("dqn_repeat_first", [], RepeatFirst),
    "RepeatPrevious": ("dqn_repeat_previous", _TWO_DECKS, functools.partial(RepeatPrevious, 2, 10)),
}


def train_and_score(task: str, model: str, batching: list[str], seed: int) -> float:
    """Returns the final policy's greedy return in POPGym's own environment."""
    config, bindings, make_original = TASKS[task]
    rl.workflows.load_config([config], [*bindings, *batching, f"MemoryBody.memory = @{model}"])
    return returns.score(rl.workflows.train_rl(None, seed).to_policy(), make_original())


def main() -> None:
    """Prints a Markdown table of medians, with each seed in brackets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--n_seeds", type=int, default=3)
    options = parser.parse_args()
    print("| Task | Model | Tape | Segments of 10 |\n|---|---|---|---|")
    for task in options.task or TASKS:
        for model in options.model or MODELS:
            cells = []
            for batching in BATCHINGS:
                scores = [train_and_score(task, model, batching, x) for x in range(options.n_seeds)]
                each = ", ".join(map(returns.brief, scores))
                cells.append(f"{returns.brief(statistics.median(scores))} ({each})")
            print(f"| {task} | {model} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
