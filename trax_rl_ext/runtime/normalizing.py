"""Decides what a trainer normalises, where its settings leave that open."""

import logging
from collections.abc import Sequence
from typing import Any

from trax_rl_ext.records.earlier_defaults import default_for

_logger = logging.getLogger(__name__)


def settle_normalization(trainer: Any, folders: Sequence[str | None]) -> None:
    """Replaces None by whether the task's numbers are unusual. A run in `folders` keeps False."""
    for numbers in ("observations", "rewards"):
        setting = f"normalize_{numbers}"
        if setting not in trainer.__dataclass_fields__ or getattr(trainer, setting) is not None:
            continue
        is_unusual = getattr(trainer.task._unusual_scales, numbers)
        setattr(trainer, setting, is_on := default_for(folders, setting, is_unusual, earlier=False))
        if is_on:
            _logger.warning(
                "The %s of %s are far from 1 in scale, so they are normalised. To choose "
                "yourself, set %s.%s.",
                numbers,
                trainer.task.env_name,
                type(trainer).__name__,
                setting,
            )
