"""Puts an export in its place whole or not at all, and replaces nothing but an earlier one."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from trax_rl_ext.errors import UsageError


@contextlib.contextmanager
def drafting(out: str | Path, is_replaceable: Callable[[Path], bool]) -> Iterator[Path]:
    """Yields a path to write a file or folder to, which moves to `out` if the block succeeds."""
    if not isinstance(out, str | os.PathLike) or not str(out) or "://" in str(out):
        raise UsageError(f"--out must be a path on this machine, but is {out!r}.")

    def check_vacancy() -> None:
        if os.path.lexists(path) and not is_replaceable(path):
            raise UsageError(
                f"{out} exists, and is not just an earlier export in this format. Give another "
                "--out, or remove it."
            )

    path = Path(os.path.realpath(os.path.expanduser(out)))
    try:
        check_vacancy()
        # On the same file system, so that moving is atomic.
        nearest = next(folder for folder in path.parents if folder.exists())
        with tempfile.TemporaryDirectory(prefix=".export-", dir=nearest) as scratch:
            draft = Path(scratch, "draft")
            yield draft
            check_vacancy()  # Something may have come meanwhile.
            path.parent.mkdir(parents=True, exist_ok=True)
            _move(draft, path, aside=Path(scratch, "earlier"))
    except OSError as error:
        raise UsageError(
            f"Cannot write {out}: {error.strerror or error}. Give another --out."
        ) from error


def _move(draft: Path, path: Path, aside: Path) -> None:
    try:
        if path.is_dir():  # Unlike a file, a folder cannot be replaced in one step.
            path.rename(aside)
        draft.replace(path)
    except BaseException:
        if aside.exists() and not path.exists():
            aside.rename(path)
        raise
