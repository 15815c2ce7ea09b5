"""What a search must find unchanged in order to resume."""

from trax_rl_ext.records.changes import InForce
from trax_rl_ext.workflows.points import Point


def described(point: Point) -> InForce:
    """Returns all that decides what a point learns. Call it before another one is made."""
    settings = point.trainer._subject.first_settings
    whole = {f"train_rl.{x}": repr(getattr(point.plan, x)) for x in ("n_epochs", "n_interactions")}
    whole["train_rl.trainer"] = type(point.trainer).__name__
    return settings._replace(texts=settings.texts | whole)
