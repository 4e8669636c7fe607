"""A model's text sorted into definitions and equations, each with any name that it has."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.names import Shape, name_of
from xlsmodel.symbolic.spec import Statement
from xlsmodel.symbolic.text.syntax import Source
from xlsmodel.symbolic.text.transcribe import lines_of

_LABEL = re.compile(r"([^\W\d]\w*|`[^`\[\]]+`) ?:(?!=) ?(?=.)")
_DEFINITION = re.compile(r"(?:`[^`]*`|[^`:])*:=")
_WRITABLE = re.compile(r"[^`#\[\]]+")


def read_statements(equations: object, shapes: Mapping[str, Shape]) -> list[Statement]:
    """From text, sympy objects, a list of them, or a mapping from names to them."""
    if not isinstance(equations, Mapping):
        return [*_statements(equations, shapes)]
    found = []
    for key, given in equations.items():
        name = key.strip() if isinstance(key, str) else name_of(key)
        if not (name.isprintable() and _WRITABLE.fullmatch(name)):
            raise ModelError(f"{name!r} cannot name an equation: use text with none of ` # [ ].")
        statements = [*_statements(given, shapes)]
        if all(statement.is_definition for statement in statements):
            raise ModelError(
                f"{name!r} names no equation. A definition goes beside one, after ';'."
            )
        found += [each if each.is_definition else each._replace(name=name) for each in statements]
    return found


def _statements(given: object, shapes: Mapping[str, Shape]) -> Iterator[Statement]:
    for line in lines_of(given, "{} = 0", shapes):
        if ":" not in line:
            yield Statement(line)
        elif _DEFINITION.match(line):
            yield Statement(line, _defined_name(line), is_definition=True)
        elif label := _LABEL.match(line):
            yield Statement(line[label.end() :], label[1].strip("`"))
        else:
            yield Statement(line)


def _defined_name(line: str) -> str:
    source = Source(line, "the definition")
    match source.tree:
        case ast.Compare(
            left=(ast.Name() as name) | ast.Subscript(value=ast.Name() as name, slice=ast.Name()),
            ops=[ast.Eq()],
        ):
            return source.spelling(name).strip("`")
    advice = "Write it like z := (x - m)/s. To use it at another sample, write z[t-1]."
    raise source.error("needs a name, ':=' and a formula", None, advice)
