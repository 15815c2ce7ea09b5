"""`write_report`: checks where a report is to go, and puts it there in one step."""

import contextlib
import os
import secrets
from pathlib import Path

from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.mirror import is_remote
from trax_rl_ext.workflows.reports import finding
from trax_rl_ext.workflows.reports.finding import CHECKPOINT_FOLDERS, Folders, is_run
from trax_rl_ext.workflows.reports.frames import load_runs
from trax_rl_ext.workflows.reports.page import render_page
from trax_rl_ext.workflows.reports.runs import read_runs
from trax_rl_ext.workflows.reports.searches import read_search
from trax_rl_ext.workflows.reports.spreadsheet import to_csv


def write_report(folders: Folders, out: str | Path) -> Path:
    """Compares the runs at or below one folder, or several, and returns the path of the report.

    Args:
        folders: directories or URLs, which are only read.
        out: a name ending in `.html` for a page that works offline, or in `.csv` for the frame of
            `load_runs`. An earlier report there is replaced.
    """
    path = _checked(out)
    is_page = path.suffix.lower() == ".html"
    _replace(path, _page(folders) if is_page else to_csv(load_runs(folders)))
    return path


def _page(folders: Folders) -> str:
    """A search has runs only at its end, and is shown before that too."""
    found = {x: finding.find_below(x, finding.is_search) for x in finding.listed(folders)}
    searches = {search.identity: search for below in found.values() for search in below}
    with_runs = [x for x, below in found.items() if not below or finding.find_below(x, is_run)]
    runs = read_runs(with_runs) if with_runs else []
    return render_page(runs, list(map(read_search, searches.values())))


def _checked(out: str | Path) -> Path:
    if is_remote(out):
        raise UsageError(f"A report is written to this machine, not to {out}. Give --out a path.")
    path = Path(out or "").expanduser()
    # No file of a run has either ending, so this also keeps those from being replaced.
    if path.suffix.lower() not in (".html", ".csv"):
        raise UsageError(
            f"--out must end in .html or .csv, but is {str(out or '')!r}. Give --out=report.html."
        )
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder. Give --out the name of a file.")
    for folder in (Path(os.path.realpath(path.parent)) / path.name).parents:
        with contextlib.suppress(OSError):
            if folder.name in CHECKPOINT_FOLDERS and is_run(os.listdir(folder.parent)):
                raise UsageError(f"{path} is among a run's checkpoints. Give --out another folder.")
    return path


def _replace(path: Path, text: str) -> None:
    """Renaming leaves the old report or the new, and never writes through a link."""
    draft = path.with_name(f".report.{secrets.token_hex(8)}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text.encode())
        draft.replace(path)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Free some space, or give --out a place that "
            "you can write to."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
