"""The shipped algorithms use only what a user can use, and stand on few classes."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import trax_rl_ext as rl
from tests.test_public_names import exported
from tests.trainers import catalog

FOLDER = Path(rl.trainers.__file__).parent
PUBLIC = dict(exported())


def is_public(name, value):
    if inspect.ismodule(value):
        path = value.__name__.removeprefix("trax_rl_ext").lstrip(".")
        return not path or any(x.startswith(f"{path}.") for x in PUBLIC)
    return any(k.rpartition(".")[2] == name and v is value for k, v in PUBLIC.items())


def private_names(source, own_package=None):
    """Yields what the code takes from this package, by import or attribute, that is not public."""
    tree, modules = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in (x for x in node.names if x.name.startswith("trax_rl_ext")):
                modules[alias.asname or alias.name] = importlib.import_module(alias.name)
                yield from [alias.name] * (alias.name != "trax_rl_ext")
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("trax_rl_ext"):
            if own_package and node.module.startswith(own_package):
                continue
            for alias in node.names:
                value = getattr(importlib.import_module(node.module), alias.name)
                modules[alias.asname or alias.name] = value
                yield from [f"{node.module}.{alias.name}"] * (not is_public(alias.name, value))

    def module_of(node):
        if isinstance(node, ast.Attribute):
            return getattr(module_of(node.value), node.attr, None)
        return modules.get(node.id) if isinstance(node, ast.Name) else None

    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and inspect.ismodule(module := module_of(node.value)):
            yield from [ast.unparse(node)] * (node.attr not in getattr(module, "__all__", ()))


@pytest.mark.parametrize("path", sorted(FOLDER.rglob("*.py")), ids=lambda x: x.parent.name + x.name)
def test_an_algorithm_imports_only_public_names(path):
    own_package = None if path.parent == FOLDER else f"trax_rl_ext.trainers.{path.parent.name}"
    assert list(private_names(path.read_text("utf-8"), own_package)) == []


@pytest.mark.parametrize(
    "code",
    [
        "from trax_rl_ext.core.pieces import runner",
        "from trax_rl_ext import runtime",
        "from trax_rl_ext import core\ncore.Driver",
        "import trax_rl_ext as rl\nrl.shapes.zeros",
        "import trax_rl_ext.records",
    ],
)
def test_a_private_name_would_be_found(code):
    assert list(private_names(code))


@pytest.mark.parametrize("cls", catalog.TRAINERS)
def test_a_trainer_is_at_most_three_classes_with_itself(cls):
    assert len([x for x in cls.__mro__ if x.__module__.startswith("trax_rl_ext")]) <= 3
