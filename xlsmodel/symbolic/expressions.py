"""Expressions and relations over a declared model: constraints, penalties, derived quantities."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import sympy

from xlsmodel.errors import ModelError, suggestion
from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.calls import Own
from xlsmodel.symbolic.spec import INDEX, Slot, Spec
from xlsmodel.symbolic.text.arrays import Arrays
from xlsmodel.symbolic.text.blame import Guilty, smallest_term
from xlsmodel.symbolic.text.indices import with_quoted_labels
from xlsmodel.symbolic.text.marking import marked_error
from xlsmodel.symbolic.text.reader import Reader, Scope
from xlsmodel.symbolic.text.syntax import Source
from xlsmodel.symbolic.text.transcribe import lines_of

# Pairs of the bare name of an indexed parameter, and the entry that it stands for.
BareNames = tuple[tuple[sympy.Symbol, sympy.Symbol], ...]


@dataclass(frozen=True)
class _Written:
    spec: Spec
    text: str
    slots: tuple[Slot, ...]
    entries: BareNames

    def error(self, cause: str, guilty: Guilty | None = None, advice: str = "") -> ModelError:
        """An error that marks the smallest term of the text for which ``guilty`` holds."""
        if guilty is None:
            return marked_error(cause, self.text, None, advice)
        entries = dict(self.entries)
        span = smallest_term(self.spec, self.text, lambda term: guilty(substituted(term, entries)))
        return marked_error(cause, self.text, span, advice)


@dataclass(frozen=True)
class Expression(_Written):
    """An expression in the symbols of a Spec.

    If it may hold the bare names of indexed parameters, ``each`` says what they are in turn.
    """

    expression: sympy.Expr
    each: Sequence[Mapping[str, str]] = ({},)


@dataclass(frozen=True)
class Relation(_Written):
    """``left <= right`` or ``left == right``. ``text`` is the whole chain that it came from."""

    left: sympy.Expr
    operator: Literal["<=", "=="]
    right: sympy.Expr


def read_expression(spec: Spec, given: object, has_bare_names: bool = False) -> Expression:
    """One expression, from text or sympy."""
    lines = _single_lines(spec, given, "the expression")
    if len(lines) != 1:
        raise ModelError(f"expected one expression, such as 'a/b', but found {len(lines)}.")
    source = Source(lines[0], "the expression")
    reader, (value,) = _read(spec, source, [source.tree])
    each = _each_entry(spec, reader) if has_bare_names else [{}]
    for entries in each:
        _require_parameters(spec, reader, entries)
    return Expression(spec, source.text, tuple(sorted(reader.slots)), (), value, each)


def read_relations(spec: Spec, given: object) -> list[Relation]:
    """The relations in text, sympy objects or a list of them.

    A chain gives one for each link, and ``<`` is taken as ``<=``. The bare name of an indexed
    parameter gives one for each of its entries.
    """
    relations = []
    for line in _single_lines(spec, given, "the constraint"):
        source = Source(line, "the constraint")
        tree = source.tree
        if not isinstance(tree, ast.Compare) or any(isinstance(op, ast.NotEq) for op in tree.ops):
            raise source.error("needs one of <=, >= and ==", None, 'For example, "0 <= b <= 1".')
        for op, sides in zip(tree.ops, pairwise([tree.left, *tree.comparators]), strict=True):
            reader, values = _read(spec, source, list(sides))
            if not reader.slots and not reader.parameters:
                raise source.error("compares two constants", source.span(*sides))
            if isinstance(op, ast.Gt | ast.GtE):
                values.reverse()
            operator: Literal["<=", "=="] = "==" if isinstance(op, ast.Eq) else "<="
            slots = tuple(sorted(reader.slots))
            for entries in _each_entry(spec, reader):
                _require_parameters(spec, reader, entries)
                pairs = tuple((sympy.Symbol(a), sympy.Symbol(b)) for a, b in entries.items())
                left, right = (substituted(value, dict(pairs)) for value in values)
                relations.append(Relation(spec, line, slots, pairs, left, operator, right))
    return relations


def written_out(spec: Spec, given: object, subject: str) -> list[np.ndarray]:
    """For each statement, the text of its entries, in an array of its shape."""
    scope, shapes = Scope.of(spec), spec.glossary.shapes
    lines = [with_quoted_labels(line, scope.labelled) for line in lines_of(given, shapes=shapes)]
    shapes = {name: shape for name, shape in shapes.items() if name not in scope.labelled}
    arrays = Arrays(shapes, scope.bases, {}, lines)
    return [arrays.lines(line, subject) for line in lines]


def _single_lines(spec: Spec, given: object, subject: str) -> list[str]:
    return [line for lines in written_out(spec, given, subject) for line in lines.flat]


def _read(spec: Spec, source: Source, nodes: list[ast.expr]) -> tuple[Reader, list[sympy.Expr]]:
    reader = Reader(source, Scope.of(spec))
    values = [reader.read(node) for node in nodes]
    # Outside an equation, a[group] is the bare name.
    values = [value.replace(Own, lambda name, _: name) for value in values]
    reader.slots = {
        s: n for s, n in reader.slots.items() if s.variable not in spec.groups.variables
    }
    for slot, node in reader.slots.items():
        if slot.variable not in spec.variables:
            advice = suggestion(slot.variable, [*spec.parameters, *spec.variables])
            raise source.error(f"names {slot.variable!r}, which is not in the model", node, advice)
    index = reader.scope.index
    if index in spec.variables and any(value.has(INDEX) for value in values):
        raise source.error(f"uses the variable {index} as an index", None, "Use another letter.")
    return reader, values


def _each_entry(spec: Spec, reader: Reader) -> list[dict[str, str]]:
    bare = [name for name in reader.parameters if "[" not in name and name not in spec.parameters]
    if not bare:
        return [{}]
    indices = (entry[len(name) :] for name in bare for entry in spec.families.get(name, ()))
    return [{name: name + index for name in bare} for index in dict.fromkeys(indices)]


def _require_parameters(spec: Spec, reader: Reader, entries: dict[str, str]) -> None:
    for written, node in reader.parameters.items():
        name = entries.get(written, written)
        if spec.families.get(name) != [name]:
            fault = f"names {name!r}, which is not a parameter of the model"
            raise reader.source.error(fault, node, suggestion(name, spec.reported))
