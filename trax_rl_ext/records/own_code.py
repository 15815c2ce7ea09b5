"""Tells the user's own code from that of Python, of this package and of installed libraries."""

import functools
import inspect
import sys
import sysconfig
from pathlib import PurePath
from typing import Any

# These are libraries even where they are installed from a checkout.
_LIBRARIES = ("trax_rl_ext", "trax", "jax", "jaxlib", "gymnasium", "gin")
_HEAP_TYPE = 1 << 9


def is_own(value: Any) -> bool:
    """Whether the user wrote this module, function or class, or the class of this object."""
    if inspect.ismodule(value):
        return is_own_module(value.__name__)
    if inspect.isfunction(value):  # A decorator copies `__module__`, but not the globals.
        return is_own_module(value.__globals__.get("__name__", "__main__"))
    cls = value if isinstance(value, type) else type(value)
    if cls.__module__ in ("abc", "builtins"):  # As are those that `type` and `exec` make.
        is_theirs = getattr(sys.modules[cls.__module__], cls.__name__, None) is cls
        return bool(cls.__flags__ & _HEAP_TYPE) and not is_theirs
    return is_own_module(str(cls.__module__))


def is_own_module(name: str) -> bool:
    """Whether the user wrote the imported module with this name."""
    package = name.partition(".")[0]
    if package in _LIBRARIES:
        return False
    if package == "__main__" or package not in sys.modules:
        return True
    module = vars(sys.modules[package])
    place = module.get("__file__") or next(iter(module.get("__path__", ())), None)
    return is_own_file(place) if place else package not in sys.stdlib_module_names


@functools.cache
def is_own_file(path: str) -> bool:
    """Whether a file lies outside Python and the packages that are installed in it."""
    file = PurePath(path)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return not (is_installed or file.is_relative_to(sysconfig.get_path("stdlib")))
