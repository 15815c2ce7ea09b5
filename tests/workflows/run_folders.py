"""Writes run folders as training would, for the tests of reports."""

import json

STEP, RETURN, EVALUATION = "rl/n_interactions", "rl/avg_return", "rl/eval_return"

# Each is markup, a template, a formula or mathematics to one of the formats that a report uses.
AWKWARD_NAMES = [
    "</script><img src=x onerror=document.title=1>",
    '<a href="#x">link</a> &amp; <b>bold</b>',
    '" onmouseover="document.title=1',
    "<!-- {{ 7 * 7 }} %{y}",
    r"$\unknown{$",
    "=1+1",
]


def write_run(
    folder,
    returns=(1.0, 2.0),
    *bindings,
    every=100,
    score=None,
    seed=0,
    env="CartPole-v1",
    trainer="PPOTrainer",
    status="finished",
    logs=None,
):
    """`logs` has a list of values for each further tag. A finished run ends with an evaluation."""
    folder.mkdir(parents=True)
    lines = [f"train_rl.trainer = @{trainer}", f"RLTask.env = {env!r}", *bindings]
    (folder / "config.gin").write_text("\n".join(lines) + "\n", "utf-8")
    columns = {RETURN: returns, **(logs or {})}
    reports = [
        {STEP: every * (i + 1), **{tag: values[i] for tag, values in columns.items()}}
        for i in range(len(returns))
    ]
    if status == "finished":
        reports[-1][EVALUATION] = returns[-1] if score is None else score
    (folder / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in reports))
    summary = {"status": status, "trainer": trainer, "env": env, "seed": seed}
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def write_seeds(folder, scores, *bindings, **options):
    """Each seed's return rises from 0 to its score."""
    for seed, score in enumerate(scores):
        write_run(folder / f"seed_{seed}", (0.0, score / 2, score), *bindings, seed=seed, **options)


def write_awkward_runs(folder):
    """Uses each awkward name as a folder, an environment, a setting's value, a term and a tag."""
    for number, name in enumerate(AWKWARD_NAMES):
        write_seeds(
            folder / name.replace("/", "|"),
            [number, number + 1.5],
            f"RLTask.env_kwargs = {name!r}",
            f"PPOTrainer.extra_losses = {{{'policy/' + name!r}: @Term}}",
            env=AWKWARD_NAMES[number % 2],
            logs={name: [1, 2, 3]},
        )
