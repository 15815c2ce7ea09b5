"""Finds and reads gin files."""

import contextlib
import inspect
import re
import tokenize
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import gin

from trax_rl_ext.config import config_formats, gin_tables, spellings, user_modules, validation
from trax_rl_ext.config.reading import SHIPPED, STORED, SWEEP, Reader, statements_in
from trax_rl_ext.errors import UsageError, suggestion


def shipped_configs() -> dict[str, str]:
    """Returns the name of each shipped config, with the comment on its first line."""
    return {
        path.relative_to(SHIPPED).with_suffix("").as_posix(): (
            path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        )
        for path in sorted(SHIPPED.rglob("*.gin"), key=lambda path: (len(path.parts), path))
    }


def load_config(config_files: Sequence[str | Path] = (), bindings: Sequence[str] = ()) -> None:
    """Replaces gin's configuration by these files, or shipped names, and then these bindings.

    A file can import Python modules, from the working directory or its own, so it runs code. From
    a run's folder only the modules that it names are imported.
    """
    _load(config_files, bindings)


def load_over_run(
    path: Path, text: str, config_files: Sequence[str | Path], bindings: Sequence[str]
) -> None:
    """Loads a text that stands for the run's file at `path`, and then these files and bindings.

    That text may have names that gin does not know, which fail only where they are used.
    """
    _load(config_files, bindings, (path, text))


def _load(
    config_files: Sequence[str | Path], bindings: Sequence[str], run: tuple[Path, str] | None = None
) -> None:
    paths = [_find(name) for name in config_files]
    gin.clear_config()
    validation.remember([])
    reader = Reader([Path(), *(path.parent for path in paths), SHIPPED])
    flags = [(binding, f"--config={binding!r}") for binding in bindings]
    modules: set[str] = set()
    for text, source in [*((f"include {str(path)!r}", str(path)) for path in paths), *flags]:
        with blamed_on(source):
            modules |= reader.imports_in(text)
    foreign = config_formats.format_of(modules | (reader.imports_in(run[1]) if run else set()))
    if translator := foreign and foreign():
        reader.translate = translator.translate
    _open_folders(modules - set(config_formats.FORMATS), paths, run)
    if run:
        with blamed_on(str(run[0])):
            text = reader.translate(run[1], source := f"{run[0]}, line {{line}}")
            gin.parse_config(text, skip_unknown=True)
            reader.statements += statements_in(text, source, [STORED])
    of_run = user_modules.modules_of_ids(gin_tables.bound().values())
    with reader.installed():
        for binding, source in flags:  # The files may name what these modules define.
            if binding.startswith("import "):
                with blamed_on(source):
                    gin.parse_config(reader.translate(binding.partition("\n")[0], source))
        for path in paths:
            with blamed_on(str(path)):
                gin.parse_config_file(str(path))
        for binding, source in flags:
            with blamed_on(source):
                gin.parse_config(text := reader.translate(binding, source))
                reader.statements += statements_in(text, source)
    if of_ids := user_modules.modules_of_ids(gin_tables.bound().values()) - of_run:
        _open_folders(modules | of_ids, paths, run)
    for text, source in [*reader.texts, *flags]:
        spellings.refuse_ambiguous(text, source)
    if translator:
        translator.finish()
    validation.remember(reader.statements)


def _open_folders(modules: set[str], paths: list[Path], run: tuple[Path, str] | None) -> None:
    if modules or not run:  # Reading a run needs no folder, unless the user names a module.
        files = [*filter(user_modules.is_stored_config, paths), *(run or ())[:1]]
        folders = [Path.cwd(), *(path.parent for path in paths)]
        user_modules.make_importable(modules, folders, [file.parent for file in files])


def translated(binding: str) -> str:
    """Returns a binding in this package's names, if the configuration was written in others."""
    if (foreign := config_formats.foreign_format()) is None:
        return binding
    with blamed_on(source := repr(binding)):
        return foreign().translate(binding, source) or binding


@contextlib.contextmanager
def variations() -> Iterator[Callable[[Sequence[str]], None]]:
    """Yields the function that lays a sweep's bindings over the configuration, until the end."""
    original = gin_tables.snapshot()
    in_python, in_force = validation.bound_in_python(), list[str]()
    read = [x for x in validation.remembered() if x.key not in in_python]

    def vary(bindings: Sequence[str]) -> None:
        if bindings == in_force:
            return
        in_force[:] = bindings
        gin_tables.restore(original)
        gin_tables.forget_supplied()
        statements = list(read)
        for binding in bindings:
            with blamed_on(source := f"{SWEEP}, at {binding!r}"):
                gin.parse_config(binding)
            statements += statements_in(binding, source, [SWEEP])
        validation.remember(statements)

    try:
        yield vary
    finally:
        vary([])


def _find(name: str | Path) -> Path:
    for path in (Path(name).expanduser(), SHIPPED / f"{name}.gin", SHIPPED / name):
        if path.is_file():
            return path
    advice = suggestion(Path(name).stem, shipped_configs()) or " `trax-rl list` shows the names."
    raise UsageError(f"{str(name)!r} is neither a file nor a shipped config.{advice}")


@contextlib.contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Turns gin's errors into ones that name where the text came from, and the fix."""
    try:
        yield
    except RecursionError:
        raise UsageError(f"{source} nests its brackets too deeply. Flatten that value.") from None
    except (SyntaxError, tokenize.TokenError) as error:
        if cause := spellings.explain(getattr(error, "text", None) or ""):
            raise UsageError(f"Cannot parse {source}: {error}\n{cause}") from error
        raise UsageError(
            f"Cannot parse {source}: {error}\nA binding reads Name.parameter = value, where text "
            "needs quotes and a function or class needs @, as in RLTask.env = 'CartPole-v1'."
        ) from error
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot use {source}: {error}\nInstall the module, or add its folder to PYTHONPATH."
        ) from error
    except (ValueError, TypeError, KeyError, ImportError, OSError) as error:
        raise UsageError(f"Cannot use {source}: {error}{_nearest_name(str(error))}") from error


def _nearest_name(message: str) -> str:
    """Suggests a name for one that gin's message says it does not know."""
    if "denylisted kwarg 'tracker'" in message:
        return "\nNo config can choose where data is sent. Give --tracker instead."
    if found := re.search(
        r"Configurable '([\w.]+)' doesn't have a parameter named '(\w+)'", message
    ):
        parameters = inspect.signature(gin.get_configurable(found[1])).parameters
        return suggestion(found[2], parameters).replace(" ", "\n", 1)
    if found := re.search(
        r"No configurable matching (?:reference )?'@?(?:[\w./]*[./])?(\w+)", message
    ):
        known = {selector.rpartition(".")[2] for selector, _ in gin_tables.registry().items()}
        own = f"If {found[1]} is yours, decorate it with @gin.configurable, and import its module."
        return f"{suggestion(found[1], known)} {own}".replace(" ", "\n", 1)
    if found := re.search(
        r"Ambiguous selector '\w+', matches \['(?:[\w.]*\.)?(\w+\.\w+)'", message
    ):
        return f"\nWrite its module too, as in {found[1]}."
    return ""
