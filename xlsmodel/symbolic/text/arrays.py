"""A statement about vectors and matrices, as one line of text for each of its entries.

Each line is ordinary text, so all that follows reads, prints and blames it like any other.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.names import Shape, entry_name
from xlsmodel.symbolic.text.reader import circular, operands
from xlsmodel.symbolic.text.spellings import library_member
from xlsmodel.symbolic.text.syntax import MAX_LENGTH, MAX_NESTING, Source
from xlsmodel.symbolic.text.transcribe import sum_text

_MARK = re.compile(r"@|[-+*/=(,] ?\[")
_ATOMS = (ast.Name, ast.Constant, ast.Subscript, ast.Attribute, ast.Call, ast.List)
_ADVICE = "shapes= gives each vector and matrix its shape, and a name without one is a number."


class _Array(NamedTuple):
    """The text of each entry. That of a sum needs brackets which the statement does not have."""

    texts: np.ndarray
    is_sum: bool = False


class Arrays:
    """``shapes`` comes to hold those of the ``definitions`` too, each as it is first needed.

    Without shapes, nothing is parsed unless one of the ``texts`` writes an array out.
    """

    def __init__(
        self,
        shapes: Mapping[str, Shape],
        bases: Collection[str],
        definitions: Mapping[str, str],
        texts: Iterable[str] = (),
        groups: Collection[str] = (),
    ) -> None:
        self.shapes, self.bases, self._definitions = dict(shapes), bases, definitions
        self.groups = groups
        self._defined: dict[str, np.ndarray | None] = {}
        self.length, self._is_in_use = 0, bool(shapes) or any(map(_MARK.search, texts))

    def lines(self, text: str, subject: str, is_equation: bool = False) -> np.ndarray:
        """An array of the statement's shape."""
        if not self._is_in_use:
            return np.array(text, object)
        source = Source(text, subject)
        try:
            texts = _Expansion(self, source, is_equation).array(source.tree).texts
        except RecursionError:
            raise source.error(f"is nested more than {MAX_NESTING} deep", None) from None
        if not texts.ndim and texts.item() == source.text[slice(*source.span(source.tree))]:
            return np.array(text, object)
        self.length += sum(map(len, texts.flat))
        if self.length > MAX_LENGTH:
            raise _too_long(source)
        return texts

    def definitions(self) -> dict[str, str]:
        """The statement for each entry of each."""
        return {
            entry_name(name, index): line
            for name in self._definitions
            for index, line in np.ndenumerate(self._lines_of(name))
        }

    def shape(self, name: str, source: Source, node: ast.expr) -> Shape:
        if name in self._definitions:
            if self._defined.get(name, name) is None:
                raise circular(source, name, node)
            return self._lines_of(name).shape
        return self.shapes.get(name, ())

    def _lines_of(self, name: str) -> np.ndarray:
        if (lines := self._defined.setdefault(name)) is None:
            lines = self.lines(self._definitions[name], f"the definition of {name}")
            self._defined[name] = lines
            self.shapes |= {name: lines.shape} if lines.ndim else {}
        return lines


class _Expansion:
    def __init__(self, arrays: Arrays, source: Source, is_equation: bool) -> None:
        self._arrays, self._source, self._is_equation = arrays, source, is_equation
        loops = (part.target for part in ast.walk(source.tree) if type(part) is ast.comprehension)
        self._counters = {self._text(target) for target in loops}

    def array(self, node: ast.expr) -> _Array:
        match node:
            case ast.Name() | ast.Subscript():
                return _Array(self._indexed(node))
            case ast.Attribute():
                return _Array(self._atoms(node.value).T)
            case ast.List(elts=[_, *_]):
                rows = [*map(self._atoms, node.elts)]
                self._common_shape(node, node.elts, rows, broadcasts=False)
                return _Array(np.stack(rows))
            case ast.BinOp(op=ast.MatMult()):
                return _Array(self._product(node), is_sum=True)
            case ast.Call(func=ast.Name() as function, args=[inside]) if self._is_sum(function):
                if isinstance(inside, ast.GeneratorExp | ast.ListComp):
                    return self._entrywise(node, [(inside.elt, False)])
                if (terms := self._atoms(inside)).ndim:
                    return _Array(np.array(sum_text([*terms.flat]), object), is_sum=True)
            case ast.Call(func=ast.Name() | ast.Subscript() as state, args=[moment]):
                if (entries := self._indexed(state)).ndim:  # an initial value, as in x(0)
                    return _Array(entries + f"({self._text(moment)})")
        return self._entrywise(node, self._parts(node))

    def _parts(self, node: ast.expr) -> Sequence[tuple[ast.expr, bool]]:
        """The operands, each with whether a sum needs brackets in its place."""
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return operands(node, ast.Add, ast.Sub)
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                return [(factor, True) for factor, _ in operands(node, ast.Mult, ast.Div)]
            case ast.Compare() if node is self._source.tree and self._source.is_definition:
                return [(side, False) for side in node.comparators]
            case ast.Compare():
                return [(side, False) for side in (node.left, *node.comparators)]
            case ast.Call():
                return [(argument, False) for argument in node.args]
            case ast.BinOp() | ast.UnaryOp() | ast.BoolOp() | ast.Tuple():
                return [(n, True) for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
        return []  # a number, or something for the reader to refuse

    def _entrywise(self, node: ast.expr, parts: Sequence[tuple[ast.expr, bool]]) -> _Array:
        """The node's own text, with an entry in place of each operand."""
        nodes, arrays = [part for part, _ in parts], []
        for part, needs_brackets in parts:
            texts, is_sum = self.array(part)
            arrays.append(_bracketed(texts) if is_sum and needs_brackets else texts)
        # A single variable that equals a vector has been left out of the shapes.
        is_whole = self._is_equation and node is self._source.tree and bool(arrays)
        is_slip = is_whole and not arrays[0].ndim and not isinstance(nodes[0], ast.Constant)
        shape = self._common_shape(node, nodes, arrays, broadcasts=not is_slip)
        start, stop = self._source.span(node)
        edges = [start, *(edge for part in nodes for edge in self._source.span(part)), stop]
        gaps = [self._source.text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]
        self._require_room(math.prod(shape) * (stop - start + sum(map(_longest, arrays))))
        entries = [np.broadcast_to(texts, shape) for texts in arrays]

        def line(index: Shape) -> str:
            return gaps[0] + "".join(e[index] + g for e, g in zip(entries, gaps[1:], strict=True))

        return _Array(_filled(shape, line))

    def _common_shape(
        self, node: ast.expr, parts: list[ast.expr], arrays: list[np.ndarray], broadcasts: bool
    ) -> Shape:
        """Only a single number is broadcast, as a vector against a matrix is mostly a slip."""
        shapes: dict[Shape, ast.expr] = {}
        for part, texts in zip(parts, arrays, strict=True):
            if texts.ndim or not broadcasts:
                shapes.setdefault(texts.shape, part)
        if len(shapes) > 1:
            first, second, *_ = (self._described(part, shape) for shape, part in shapes.items())
            advice = f"* works entry by entry, and @ is the product of matrices. {_ADVICE}"
            raise self._source.error(f"has shapes that differ: {first}, but {second}", node, advice)
        return next(iter(shapes), ())

    def _product(self, node: ast.BinOp) -> np.ndarray:
        left, right = self._atoms(node.left), self._atoms(node.right)
        if not {left.ndim, right.ndim} <= {1, 2} or left.shape[-1] != right.shape[0]:
            sides = self._described(node.left, left.shape), self._described(node.right, right.shape)
            fault = f"has shapes that @ cannot multiply: {sides[0]}, and {sides[1]}"
            raise self._source.error(fault, node, _ADVICE)
        shape, rows = left.shape[:-1] + right.shape[1:], left.ndim - 1
        self._require_room(math.prod(shape) * len(right) * (_longest(left) + _longest(right)))

        def entry(index: Shape) -> str:
            pairs = zip(left[index[:rows]], right.T[index[rows:]], strict=True)
            return sum_text([f"{a}*{b}" for a, b in pairs if "0" not in (a, b)])

        return _filled(shape, entry)

    def _indexed(self, node: ast.expr) -> np.ndarray:
        base, indices = node, list[ast.expr]()
        while isinstance(base, ast.Subscript):
            inside = base.slice
            indices[:0] = inside.elts if isinstance(inside, ast.Tuple) and inside.elts else [inside]
            base = base.value
        if not isinstance(base, ast.Name):
            return self._picked(node, base, indices)
        name = self._text(base).rstrip("'").strip("`")
        if name in self._counters or not (shape := self._arrays.shape(name, self._source, node)):
            return np.array(self._text(node), object)
        # A variable's first index is its sample, if it holds a name that no loop counts with.
        names = (n for first in indices[:1] for n in ast.walk(first) if isinstance(n, ast.Name))
        has_sample = name not in self._arrays.bases and {*map(self._text, names)} - self._counters
        given = [*map(self._text, indices)]
        groups = sum(index.strip("`") in self._arrays.groups for index in given)
        rest = shape[len(given) - (groups or bool(has_sample)) :]
        return _filled(rest, lambda at: f"{self._text(base)}[{', '.join([*given, *map(str, at)])}]")

    def _picked(self, node: ast.expr, base: ast.expr, indices: list[ast.expr]) -> np.ndarray:
        texts, given = self._atoms(base), [*map(self._text, indices)]
        ranges = zip(given, texts.shape, strict=False)
        if len(given) > texts.ndim or not all(k.isdecimal() and int(k) < n for k, n in ranges):
            fault = f"has an index that is no entry: {self._described(base, texts.shape)}"
            raise self._source.error(fault, node, "To shift a formula, define it with :=.")
        return np.asarray(texts[tuple(map(int, given))], object)

    def _atoms(self, node: ast.expr) -> np.ndarray:
        """Entries that can stand anywhere."""
        texts, is_sum = self.array(node)
        return _bracketed(texts) if is_sum or not isinstance(node, _ATOMS) else texts

    def _is_sum(self, function: ast.Name) -> bool:
        return "sum" in (spelling := self._text(function), library_member(spelling))

    def _text(self, node: ast.expr) -> str:
        return self._source.text[slice(*self._source.span(node))]

    def _described(self, node: ast.expr, shape: Shape) -> str:
        return f"{self._text(node)} {f'has shape {shape}' if shape else 'is a single number'}"

    def _require_room(self, length: int) -> None:
        if self._arrays.length + length > 2 * MAX_LENGTH:  # the length is an upper bound
            raise _too_long(self._source)


def _too_long(source: Source) -> ModelError:
    return source.error(f"writes out more than the limit of {MAX_LENGTH:,} characters", None)


def _filled(shape: Shape, entry: Callable[[Shape], str]) -> np.ndarray:
    return np.array([*map(entry, np.ndindex(shape))], object).reshape(shape)


def _bracketed(texts: np.ndarray) -> np.ndarray:
    return _filled(texts.shape, lambda index: f"({texts[index]})")


def _longest(texts: np.ndarray) -> int:
    return max(map(len, texts.flat))
