"""What a function's compiled code computes, and which names it reads and writes.

Source text would not do: `exec` and the prompt keep none, and a file may change after its import.
"""

import dataclasses
import dis
import functools
import hashlib
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any

# These depend on the layout of the lines, or on where a module was imported.
_INCIDENTAL = ("NOP", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_MUTATORS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop"}
    | {"popitem", "popleft", "remove", "reverse", "setdefault", "sort", "update"}
)


@dataclasses.dataclass
class Usage:
    """Names that code uses. An attribute's begins with a dot, and a key follows in brackets."""

    read: set[str] = dataclasses.field(default_factory=set)
    """Strings and keywords count as attributes, since they may be keys or go to `getattr`."""
    read_whole: set[str] = dataclasses.field(default_factory=set)
    """Those of them that are not only indexed by constant strings."""
    assigned: set[str] = dataclasses.field(default_factory=set)
    mutated: set[str] = dataclasses.field(default_factory=set)
    """Changed in place, if they are containers."""

    def add(self, other: "Usage") -> None:
        """Takes in the names of other code."""
        for kind, names in vars(other).items():
            vars(self)[kind] |= names

    def __len__(self) -> int:
        return sum(map(len, vars(self).values()))


@dataclasses.dataclass(frozen=True)
class Summary:
    """One function, with all that is defined inside it."""

    digest: str
    """Comments, docstrings, layout and the names of local variables leave it as it is."""
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    usage: Usage
    writes_to_self: Usage
    """What it does to its first argument, which `usage` leaves out."""


def digest(data: Any) -> str:
    """Returns a short hash of bytes, or of how Python prints a value."""
    raw = data if isinstance(data, bytes | memoryview) else ascii(data).encode()
    return hashlib.sha256(raw).hexdigest()[:16]


@functools.lru_cache(maxsize=4096)
def summarize(code: types.CodeType) -> Summary:
    """Analyses code without running it."""
    steps = [x for x in dis.get_instructions(code) if x.opname not in _INCIDENTAL]
    usage, writes_to_self = Usage(), Usage()
    variables = {x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    imports = {
        "." * steps[index - 2].argval + x.argval
        for index, x in enumerate(steps)
        if x.opname == "IMPORT_NAME"
    }
    for index in range(len(steps)):
        _note_read(steps, index, usage)
        _note_write(code, steps, index, usage, writes_to_self)
    for names in (x for x in code.co_consts if isinstance(x, tuple | frozenset)):
        usage.read |= {f".{name}" for name in names if isinstance(name, str)}
    for inner in (summarize(x) for x in code.co_consts if isinstance(x, types.CodeType)):
        variables.update(inner.globals)
        imports.update(inner.imports)
        usage.add(inner.usage)
        writes_to_self.add(inner.writes_to_self)
    # The arguments' names count, since they choose a term's fields.
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    text = digest([arguments, *_normalized(code, steps)])
    return Summary(text, tuple(sorted(variables)), tuple(sorted(imports)), usage, writes_to_self)


def _normalized(code: types.CodeType, steps: Sequence[dis.Instruction]) -> Iterator[Any]:
    for step in steps:
        if step.opcode in dis.hasjrel:
            passed = (other for other in steps if other.offset < step.argval)
            yield step.opname, sum(other.opname.count("_FAST") or 1 for other in passed)
        elif step.opcode in dis.hasconst:
            yield step.opname, _constant(code.co_consts[step.arg or 0])
        elif "_FAST" in step.opname:  # From Python 3.13 on, two on one line are one instruction.
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            for verb, name in zip(re.findall("([A-Z]+)_FAST", step.opname), names, strict=True):
                yield verb, code.co_varnames.index(name) if name in code.co_varnames else name
        else:
            yield step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), repr(step.argval)


def _constant(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        return summarize(value).digest
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _loaded_name(step: dis.Instruction) -> str | None:
    if step.opname in _ATTRIBUTE_LOADS:
        return f".{step.argval}"
    return step.argval if step.opname in _VARIABLE_LOADS else None


def _string(step: dis.Instruction) -> str | None:
    return step.argval if step.opname == "LOAD_CONST" and isinstance(step.argval, str) else None


def _note_read(steps: Sequence[dis.Instruction], index: int, usage: Usage) -> None:
    if (text := _string(steps[index])) is not None:
        usage.read.add(f".{text}")
    if (name := _loaded_name(steps[index])) is None:
        return
    usage.read.add(name)
    first, second, *_ = *steps[index + 1 : index + 3], steps[index], steps[index]
    if first.opname in _ATTRIBUTE_LOADS:
        is_keyed = _string(second) if first.argval == "get" else not hasattr(dict, first.argval)
    else:
        is_keyed = _string(first) and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]")
    if not is_keyed:
        usage.read_whole.add(name)


def _note_write(
    code: types.CodeType, steps: Sequence[dis.Instruction], index: int, usage: Usage, own: Usage
) -> None:
    step = steps[index]
    is_nonlocal = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
    if step.opname == "STORE_GLOBAL" or is_nonlocal:
        usage.assigned.add(step.argval)
    is_mutator = step.opname in _ATTRIBUTE_LOADS and step.argval in _MUTATORS
    if not (is_mutator or step.opname in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")):
        return
    # All parts of `a.b[c].d` begin at one place in the source, unlike those of `c`.
    start = _start(step)
    chain = [i for i, x in enumerate(steps[:index]) if "LOAD" in x.opname and _start(x) == start]
    target = own if chain and steps[chain[0]].argval == "self" else usage
    if step.opname == "STORE_ATTR":
        target.assigned.add(f".{step.argval}")
    elif holders := [i for i in chain if _loaded_name(steps[i])]:
        name, key = _loaded_name(steps[holders[-1]]), _string(steps[holders[-1] + 1])
        target.mutated.add(f"{name}" if key is None else f"{name}[{key}]")


def _start(step: dis.Instruction) -> Any:
    return step.positions and (step.positions.lineno, step.positions.col_offset)
