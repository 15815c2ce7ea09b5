"""`Mirror`: a local copy of a remote run folder.

Object stores can neither append, rename nor lock. So a run works on the copy, and sends what has
changed. A checkpoint's facts go up last and are removed first, and without them it does not count.
"""

import contextlib
import logging
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records import checkpoints, format_1

_OURS = re.compile(
    r"(?P<checkpoint>(checkpoints|best_policy)/\d+|set_aside/\w+)(/\w[\w.]*)+"
    r"|config(\.until_\d+)?\.gin|metrics\.jsonl|summary\.json|eval_episodes\.npz"
    r"|events\.out\.tfevents\.\d+\.trax_rl_ext"
)
_FACTS = (f"/{checkpoints.FACTS}", f"/{format_1.FACTS}")
_SECONDS_BETWEEN_REPORTS = 30.0

_logger = logging.getLogger(__name__)


def is_remote(location: object) -> bool:
    """Whether this is a URL such as gs://bucket/run."""
    return "://" in str(location)


def open_location(location: str) -> tuple[Any, str]:
    """Returns fsspec's file system for a path or URL, and the path in it."""
    import fsspec

    try:
        return fsspec.url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise RunFolderError(f"Cannot reach {location}: {error}") from error


class Mirror:
    """Making one downloads the run, or with `only_policy` what a policy needs of it."""

    def __init__(self, url: str, only_policy: bool) -> None:
        self._url = url
        self._store, self._root = open_location(url)
        self.path = Path(tempfile.mkdtemp(prefix="trax_rl_ext_"))
        self._cleanup = self._arrange_cleanup()
        self._last_push = time.monotonic()
        with self._reaching("read"):
            self._known = names = self._remote_names()
            for name in names:
                checkpoint = _OURS.fullmatch(name)["checkpoint"]  # type: ignore[index]
                is_spare = only_policy and (not checkpoint or f"{checkpoint}/state" in name)
                if not is_spare and (
                    not checkpoint or any(checkpoint + x in names for x in _FACTS)
                ):
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    self._store.get_file(f"{self._root}/{name}", str(self.path / name))
        self._sent = self._local_versions()

    def push_now_and_then(self) -> None:
        """Pushes, unless that was done a moment ago. A failure leaves it to the next push."""
        if time.monotonic() - self._last_push >= _SECONDS_BETWEEN_REPORTS:
            try:
                self.push()
            except RunFolderError as error:
                _logger.warning("Training goes on until its next checkpoint. %s", error)

    def push(self) -> None:
        """Makes the remote folder what the copy is. It removes only what it has had itself."""
        versions, self._last_push = self._local_versions(), time.monotonic()
        changed = [name for name, version in versions.items() if version != self._sent.get(name)]
        kept = ""
        if any(name.endswith(_FACTS) for name in changed):
            self._cleanup.detach()
            kept = f" The newest checkpoint is kept in {self.path}."
        with self._reaching("write", kept):
            if any(name.endswith(_FACTS) for name in self._remote_names() - self._known):
                raise RunFolderError(
                    f"Another run has saved in {self._url} meanwhile. Give each its own "
                    f"output_dir.{kept}"
                )
            for name in sorted(changed, key=lambda x: (x == "summary.json", x.endswith(_FACTS))):
                self._known.add(name)
                self._store.makedirs(f"{self._root}/{name}".rpartition("/")[0], exist_ok=True)
                self._store.put_file(str(self.path / name), f"{self._root}/{name}")
                self._sent[name] = versions[name]
            for name in sorted(
                self._sent.keys() - versions.keys(), key=lambda x: not x.endswith(_FACTS)
            ):
                with contextlib.suppress(FileNotFoundError):
                    self._store.rm_file(f"{self._root}/{name}")
                del self._sent[name]
        if not self._cleanup.alive:
            self._cleanup = self._arrange_cleanup()

    def _arrange_cleanup(self) -> Any:
        return weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def _remote_names(self) -> set[str]:
        self._store.invalidate_cache()
        names = (path.removeprefix(f"{self._root}/") for path in self._store.find(self._root))
        return {name for name in names if _OURS.fullmatch(name)}

    def _local_versions(self) -> dict[str, tuple[int, int]]:
        files = {
            x.relative_to(self.path).as_posix(): x for x in self.path.rglob("*") if x.is_file()
        }
        stats = {name: path.stat() for name, path in files.items() if _OURS.fullmatch(name)}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    @contextlib.contextmanager
    def _reaching(self, verb: str, note: str = "") -> Iterator[None]:
        try:
            yield
        except RunFolderError:
            raise
        except Exception as error:  # Each store has exceptions of its own.
            raise RunFolderError(
                f"Cannot {verb} {self._url}: {error}. Check the connection and your credentials, "
                f"and run the same again. Earlier checkpoints are whole.{note}"
            ) from error
