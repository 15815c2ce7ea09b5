"""A run's settings as a flat dictionary of plain values, which any experiment tracker takes."""

import ast
import math
from collections.abc import Mapping
from typing import Any

Plain = bool | int | float | str | None
FlatSettings = dict[str, Plain]


def flat_settings(identity: Mapping[str, Any], texts: Mapping[str, str]) -> FlatSettings:
    """Returns the trainer, the environment and the seed, and the bindings under their keys in gin.

    >>> identity = {"trainer": "PPOTrainer", "env": "CartPole-v1", "seed": 3}
    >>> flat = flat_settings(identity, {"A.rate": "1e-3", "A.widths": "[4, 4]", "A.body": "@MLP"})
    >>> flat["seed"], flat["A.rate"], flat["A.widths"], flat["A.body"]
    (3, 0.001, '(4, 4)', '@MLP')
    """
    flat = {name: identity[name] for name in ("trainer", "env", "seed")}
    return flat | {key: _plain(texts[key]) for key in sorted(texts)}


def _plain(text: str) -> Plain:
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError):
        return text
    if isinstance(value, float):
        return value if math.isfinite(value) else text  # JSON has no such numbers.
    if isinstance(value, Plain):
        return value
    # Runs are grouped by these texts, and a list sets what the tuple does.
    return repr(tuple(value) if isinstance(value, list) else value)
