"""Groups runs into variants by the settings that differ, and names each by those."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

from trax_rl_ext.workflows.reports.runs import Run, in_natural_order
from trax_rl_ext.workflows.reports.settings import is_shipped_default, term_name

_MOST_SETTINGS_IN_LABEL = 3
_LONGEST_VALUE = 48

Choices = Mapping[str, str | None]
"""The value of each setting that is varied, or None for a variant that lacks it."""


@dataclasses.dataclass
class Variant:
    """Runs that differ only in seed, plan and environment."""

    label: str
    trainer: str
    choices: Choices
    runs: list[Run]


def group_runs(runs: Iterable[Run]) -> list[Variant]:
    """Returns the variants, whose labels are distinct.

    A setting makes variants only if it differs between runs of one trainer in one environment.
    Otherwise an algorithm that is tuned for each environment could not be followed across them.
    """
    by_trainer = collections.defaultdict(list)
    for run in runs:
        if not run.is_repeat:
            by_trainer[run.trainer].append(run)
    variants = []
    for trainer, own_runs in sorted(by_trainer.items()):
        keys = _varied_keys(own_runs)
        groups = collections.defaultdict(list)
        for run in own_runs:
            groups[tuple(map(run.settings.get, keys))].append(run)
        ordered = sorted(groups, key=lambda values: [_value_order(value) for value in values])
        choices = [dict(zip(keys, values, strict=True)) for values in ordered]
        prefix = [trainer] if len(by_trainer) > 1 or not keys else []
        for values, own, parts in zip(ordered, choices, _describe(choices), strict=True):
            parts = [_by_folder(part, groups[values]) for part in parts]
            variants.append(Variant(", ".join(prefix + parts), trainer, own, groups[values]))
    _number_equal_labels(variants)
    return variants


def differing_keys(runs: Sequence[Run]) -> list[str]:
    """Returns the settings that do not have one value in all of these runs.

    A default does not differ from its absence: gin also records those of whatever ran earlier in
    the same process, such as another trainer.
    """
    differing = []
    for key in sorted({key for run in runs for key in run.settings}):
        given = [run.settings[key] for run in runs if key in run.settings]
        if len(set(given)) > 1 or (
            len(given) < len(runs) and not is_shipped_default(key, given[0])
        ):
            differing.append(key)
    return differing


def _varied_keys(runs: Sequence[Run]) -> list[str]:
    """Extra losses come first, and then what all have, since those say the most."""
    keys = {
        key
        for environment in {run.environment for run in runs}
        for key in differing_keys([run for run in runs if run.environment == environment])
    }
    return sorted(
        keys, key=lambda key: (not term_name(key), any(key not in x.settings for x in runs), key)
    )


def _value_order(value: str | None) -> list[tuple[str, float]]:
    """The variant that lacks something, usually the baseline, comes first."""
    return [] if value in (None, "None") else in_natural_order(f"={value}")


def _describe(variants: Sequence[Choices]) -> list[list[str]]:
    """Returns the parts of each variant's label."""
    values = {key: {own[key] for own in variants} - {None} for key in variants[0]}
    names = _short_names(list(values))
    terms, descriptions = list(filter(term_name, values)), []
    for own in variants:
        # A variant is known by the terms that it has, unless it has none.
        lacks_all = bool(terms) and all(own[key] is None for key in terms)
        parts = [f"without {' or '.join(names[key] for key in terms)}"] * lacks_all
        n_unsaid, rivals = 0, [other for other in variants if other is not own]
        for key, value in own.items():
            tells_apart = any(rival[key] != value for rival in rivals)
            rivals = [rival for rival in rivals if rival[key] == value]
            is_term, has_alternatives = key in terms, len(values[key]) > 1
            if value is None:
                parts += [f"without {names[key]}"] * (tells_apart and not is_term)
            elif is_term and not has_alternatives:
                parts.append(f"with {names[key]}")
            elif tells_apart or (has_alternatives and len(parts) < _MOST_SETTINGS_IN_LABEL):
                parts.append(f"{names[key]}={_shortened(value)}")
            else:  # Without alternatives, it only comes along with a part that is named.
                n_unsaid += has_alternatives
        descriptions.append(parts + [f"and {n_unsaid} more"] * bool(n_unsaid))
    return descriptions


def _short_names(keys: Sequence[str]) -> dict[str, str]:
    """Leaves out a setting's owner where it is the trainer or the task, and that is unambiguous."""
    names = {}
    for key in keys:
        owner, _, parameter = key.rpartition(".")
        is_evident = owner == "RLTask" or owner.endswith("Trainer")
        names[key] = term_name(key) or (parameter if is_evident else key)
    counts = collections.Counter(names.values())
    return {key: name if counts[name] == 1 else key for key, name in names.items()}


def _shortened(value: str) -> str:
    half = _LONGEST_VALUE // 2
    return value if len(value) <= _LONGEST_VALUE else f"{value[:half]}…{value[-half:]}"


def _by_folder(part: str, runs: Sequence[Run]) -> str:
    """The first digits of a learned loss say nothing, so it is named for where its runs are."""
    if not part.partition("=")[0].endswith("Learned.weights") or "…" not in part:
        return part
    above = (re.sub(r"(/[^/]*=[^/]*)?/seed_\d+$", "", run.name) for run in runs)
    return f"the loss of {min(folder.rpartition('/')[2] for folder in above)}"


def _number_equal_labels(variants: Sequence[Variant]) -> None:
    """Long values can be alike once they are shortened."""
    counts = collections.Counter(variant.label for variant in variants)
    for number, variant in enumerate(variants, start=1):
        if counts[variant.label] > 1:
            variant.label += f" #{number}"
