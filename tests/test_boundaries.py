"""Which modules may know the insides of gin and of Orbax, where any release can change things."""

import ast
import re
from pathlib import Path

import pytest

import trax_rl_ext

PACKAGE = Path(trax_rl_ext.__file__).parent


def dotted_names(source):
    """Yields each imported name and each chain of attributes, as the library spells it."""
    nodes, origins = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            origins |= {x.asname or x.name: package + x.name for x in node.names}
    yield from origins.values()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            yield f"{origins.get(first, first)}.{rest}"


def modules_using(pattern):
    return {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if any(re.match(pattern, name) for name in dotted_names(path.read_text("utf-8")))
    }


def private(library):
    return rf"{library}(\.\w+)*\._(?!_)"


@pytest.mark.parametrize(
    "source",
    ["import a.b._c", "from a._b import c", "from a import b\nb._C", "import a.b as x\nx.c._d()"],
)
def test_a_private_name_is_found_however_it_is_imported(source):
    assert any(re.match(private("a"), name) for name in dotted_names(source))


def test_one_module_touches_gins_private_globals():
    assert modules_using(private("gin")) == {"config/gin_tables.py"}


def test_only_config_knows_gins_inner_modules():
    inner = r"gin\.(config|config_parser|selector_map|utils)\b(?!_)"
    assert {name.partition("/")[0] for name in modules_using(inner)} == {"config"}


def test_no_module_touches_orbaxs_private_ones():
    assert modules_using("orbax") == {"records/format_1.py"}
    assert not modules_using(private("orbax"))
