"""Adds to the site what lies outside `docs/`, and a reference made from the docstrings."""

import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import griffe
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import trax_rl_ext as rl

ROOT = Path(__file__).parent.parent
_OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}


def on_config(config: Any) -> None:
    """Lists the reference in the navigation."""
    pages = [{_short(module.__name__): _page_of(module)} for module in public_modules()]
    config.nav.insert(-1, {"Reference": pages})


def on_files(files: Files, config: Any) -> None:
    """Adds the pages that are no files of `docs/`."""
    for name, page in _OUTSIDE.items():
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for path in ROOT.glob("notebooks/*.ipynb"):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
    for module in public_modules():
        files.append(File.generated(config, _page_of(module), content=reference(module)))


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """What lies above `docs/` in the repository lies beside its pages in the site."""
    to_docs = "](" + "../" * page.file.src_uri.count("/")
    return markdown.replace(f"{to_docs}../", to_docs)


def public_modules(module: ModuleType = rl) -> Iterator[ModuleType]:
    """Yields a module, and those below it that it exports."""
    yield module
    for value in (getattr(module, name) for name in module.__all__):
        if inspect.ismodule(value):
            yield from public_modules(value)


def reference(module: ModuleType) -> str:
    """Returns the page of a module, with each name that it exports."""
    summary = str(module.__doc__).partition("\n")[0]
    sections = [f"# {_short(module.__name__)}", summary]
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            continue
        is_trainer = inspect.isclass(value) and issubclass(value, rl.Trainer)
        options = {"members": _promised_members(name), "merge_init_into_class": not is_trainer}
        sections.append(f"::: {module.__name__}.{name}\n    options: {json.dumps(options)}")
        if is_trainer:
            sections.append(_settings_table(value))
    return "\n\n".join(sections)


@functools.cache
def sources() -> griffe.Module:
    """Returns the package as it is written, which has the docstrings of attributes too."""
    return griffe.load(rl.__name__, search_paths=[ROOT], resolve_aliases=True)


def _promised_members(name: str) -> list[str]:
    """Any other member of a class may change, so the manual must not show it."""
    pinned = (ROOT / "tests/public_names.txt").read_text("utf-8")
    return sorted(set(re.findall(rf"(?m)^(?:[a-z_.]+\.)?{name}\.(\w+)", pinned)))


def _settings_table(trainer: type) -> str:
    """A static reader cannot see the settings that a `Group` adds, nor their defaults."""
    meanings = {}
    for cls in reversed(trainer.__mro__[:-2]):
        for group in (x for x in vars(cls).values() if isinstance(x, rl.settings.Group)):
            meanings |= {group.names[k]: v for k, v in _meanings(group.part).items()}
        meanings |= _meanings(cls)
    rows = [
        f"| `{x.name}` | {_default(x.default)} | {meanings.get(x.name, '')} |"
        for x in dataclasses.fields(trainer)
        if trainer is rl.Trainer or x.name not in rl.Trainer.__dataclass_fields__
    ]
    beside = "" if trainer is rl.Trainer else ", beside those of every `Trainer`"
    heading = f"Its settings{beside}:\n\n| Setting | Default | Meaning |\n|---|---|---|"
    return "\n".join([heading, *rows])


def _meanings(cls: type) -> dict[str, str]:
    written = sources()[f"{cls.__module__.partition('.')[2]}.{cls.__name__}"].attributes
    return {k: " ".join(v.docstring.value.split()) for k, v in written.items() if v.docstring}


def _default(value: Any) -> str:
    if value is dataclasses.MISSING:
        return ""
    if isinstance(value, functools.partial):
        arguments = ", ".join(f"{name}={item!r}" for name, item in value.keywords.items())
        return f"`{value.func.__name__}` with `{arguments}`"
    return f"`{getattr(value, '__name__', None) or repr(value)}`"


def _short(name: str) -> str:
    return re.sub(r"^trax_rl_ext", "rl", name)


def _page_of(module: ModuleType) -> str:
    return f"reference/{_short(module.__name__)}.md"
