"""The frame of runs as CSV, in which no name can become a spreadsheet's formula."""

from __future__ import annotations

import csv
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def to_csv(runs: DataFrame) -> str:
    """Quotes every text, so that a semicolon in one starts no cell in any locale."""
    safe, texts = runs.copy(), runs.select_dtypes(exclude="number")
    safe[texts.columns] = texts.map(_inert)
    return safe.rename(columns=_inert).to_csv(
        index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )


def _inert(cell: Any) -> Any:
    """A leading apostrophe tells a spreadsheet that what follows is text."""
    is_risky = isinstance(cell, str) and (cell.startswith(_FORMULA_SIGNS) or cell[:1].isspace())
    return f"'{cell}" if is_risky else cell
