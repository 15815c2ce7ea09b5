"""Explains values that are spelled as gin does not take them, such as `0,99` and `false`."""

import io
import itertools
import re
import tokenize
import typing
import unicodedata
from collections.abc import Iterator
from typing import Any

from trax_rl_ext.config import gin_tables, reading
from trax_rl_ext.errors import UsageError

_STRINGS_AND_COMMENTS = re.compile(r"'[^']*'|\"[^\"]*\"|#.*")
_GROUPED = re.compile(r"(?<![\w.])[1-9]\d{0,2}([,. \u00a0\u202f])\d{3}(?:\1\d{3})*(?![\w.])")
_DECIMAL_COMMA = re.compile(r"=\s*(-?\d+,\d+(?:[eE][-+]?\d+)?)\s*$")
_PASTED = re.compile(r"[^\w\t\r\n -~]")
_ENDINGS = {
    r"=[^\[({]*[,;]\s*$": "A binding ends with its line. Remove the last comma or semicolon.",
    r"\s//": "A comment begins with #.",
    r"=\s*[-\d._e]+(\s*[*/+%]|\s*-\s|[kKM]\b)": "Gin computes nothing. Write the number itself.",
}
_WORDS = {
    "true": "True",
    "yes": "True",
    "false": "False",
    "no": "False",
    "none": "None",
    "null": "None",
}


def explain(line: str) -> str | None:
    """Returns why gin cannot parse a line, and the fix, if the spelling of a value is the cause."""
    code = _STRINGS_AND_COMMENTS.sub("", line)
    for word in re.findall(r"(?<![\w@%./])[A-Za-z]+(?![\w./])(?!\s*=)", code):
        if _WORDS.get(word.lower(), word) != word:
            return f"Gin spells {word} as Python does. Write {_WORDS[word.lower()]}."
    grouped, decimal = _GROUPED.search(code), _DECIMAL_COMMA.search(code)
    if grouped:
        fix = f"A number takes no {grouped[1]!r} between its thousands. Write {_whole(grouped[0])}"
        return f"{fix}, or {decimal[1].replace(',', '.')} for a fraction." if decimal else f"{fix}."
    if decimal:
        return (
            f"A number takes a decimal point, not a comma. Write {decimal[1].replace(',', '.')}, "
            f"or [{decimal[1].replace(',', ', ')}] for a list."
        )
    if pasted := _PASTED.search(code):
        name = unicodedata.name(pasted[0], "control character").lower()
        return f"The line has a {name}, {pasted[0]!a}, perhaps from pasting. Type it anew in ASCII."
    return next((cause for ending, cause in _ENDINGS.items() if re.search(ending, code)), None)


def refuse_ambiguous(text: str, source: str) -> None:
    """Raises `UsageError` for a number that gin reads, but perhaps not as it was meant.

    Call it once gin has the whole configuration, which shows what each macro is for.
    """
    if not _GROUPED.search(text):
        return
    bindings = [x for x in reading.parse(text) if isinstance(x, reading.Binding)]
    for number, line in _grouped_numbers(text):
        earlier = [x for x in bindings if x.location.line_num <= line]
        place, key = source.replace("{line}", str(line)), reading.key_of(earlier[-1])
        if "," in number:
            raise UsageError(
                f"In {place}: {number} would be read as several numbers. Write {_whole(number)}, "
                "or put a space after each comma."
            )
        if takes_counts(key):
            raise UsageError(
                f"In {place}: {key} is a count, and {number} could mean {float(number):g} or "
                f"{_whole(number)}. Write the whole number that you mean, without a point."
            )


def _grouped_numbers(text: str) -> Iterator[tuple[str, int]]:
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    for before, token in itertools.pairwise(tokens):
        if token.type == tokenize.NUMBER and _GROUPED.fullmatch(token.string):
            yield token.string, token.start[0]
        # No one begins an item of a list with zeros, as in [100,000].
        elif token.string == "000" and before.string == "," and before.end == token.start:
            around = (x for x in _GROUPED.finditer(token.line) if x.end() >= token.end[1])
            if found := next(around, None):
                yield found[0], token.start[0]


def _whole(number: str) -> str:
    return re.sub(r"\D", "_", number)


def takes_counts(key: str, by_default: bool = True, macros: frozenset[str] = frozenset()) -> bool:
    """Whether a binding is for whole numbers, by its annotation, or else `by_default`."""
    if "." not in key:
        users = [k for k, v in gin_tables.bound().items() if key in gin_tables.names_in(v, "%")]
        return key not in macros and any(takes_counts(x, by_default, macros | {key}) for x in users)
    if (parameter := gin_tables.parameter_of(key)) is None:
        return False
    if parameter.annotation is parameter.empty:
        return by_default and type(parameter.default) is int
    kinds = set(_kinds(parameter.annotation))
    return int in kinds and float not in kinds


def _kinds(annotation: Any) -> Iterator[Any]:
    if isinstance(annotation, str):  # From a module that postpones its annotations.
        words = re.findall(r"\w+", annotation)
        yield from ({"int": int, "Size": int, "Count": int, "float": float}.get(x) for x in words)
    elif isinstance(annotation, type):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _kinds(argument)
