"""Makes `import trax` resolve to this package."""

import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Mapping
from typing import Any

from trax_rl_ext.compat import scope
from trax_rl_ext.errors import UsageError, suggestion


def stand_in_for_trax() -> None:
    """Makes Trax's modules import from here, for the whole process."""
    if "trax" in sys.modules:
        raise UsageError(
            "The real Trax is already imported, so `import trax` cannot mean trax_rl_ext in this "
            "process. Call rl.compat.install(), or read the Trax gin file, before importing trax. "
            "To keep the real one, use rl.compat.from_trax with a gin file that imports no trax."
        )
    from trax_rl_ext.compat import layer_additions, modules

    layer_additions.add_methods()
    sys.meta_path.insert(0, _Finder(modules.MODULES))


def is_installed() -> bool:
    """Whether this package stands in for Trax."""
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, contents: Mapping[str, Mapping[str, Any]]) -> None:
        self._contents = contents

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != "trax":
            return None
        if name not in self._contents:
            scope.refuse_if_out_of_scope(name)
            raise ModuleNotFoundError(_lacking(name, self._contents), name=name)
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: types.ModuleType) -> None:
        own = self._contents[module.__name__]

        def find(name: str) -> Any:
            whole = f"{module.__name__}.{name}"
            if whole in self._contents:
                return importlib.import_module(whole)
            scope.refuse_if_out_of_scope(whole)
            raise AttributeError(_lacking(whole, [f"{module.__name__}.{x}" for x in own]))

        vars(module).update(own, __all__=list(own), __getattr__=find)


def _lacking(name: str, known: Any) -> str:
    return f"trax_rl_ext, which stands in for Trax here, has no {name}.{suggestion(name, known)}"
