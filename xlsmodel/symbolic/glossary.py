"""The functions, shapes and definitions of a model, each checked."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.calls import Handle
from xlsmodel.symbolic.graph.supplied import Supplied
from xlsmodel.symbolic.names import Shape, entry_name, name_of, names_of
from xlsmodel.symbolic.spec import Statement
from xlsmodel.symbolic.text.branches import BRANCHING
from xlsmodel.symbolic.text.reader import MAX_TERMS

_MOST_AXES = 4


def read_functions(functions: object) -> dict[str, Handle]:
    if not isinstance(functions, Mapping | None):
        raise ModelError('functions must map names to callables, such as {"response": spline}.')
    handles = {}
    for number, (key, function) in enumerate((functions or {}).items()):
        name = name_of(getattr(key, "__name__", key))
        if not callable(function):
            raise ModelError(f"functions[{name!r}] is {type(function).__name__}, not a callable.")
        if name in ("sum", "range", *BRANCHING):
            raise ModelError(f"functions names {name}, which is part of the syntax. Rename it.")
        handles[name] = Handle(Supplied(name, number, function))
    return handles


def read_shapes(shapes: object) -> dict[str, Shape]:
    if not isinstance(shapes, Mapping | None):
        raise ModelError('shapes must map names to shapes, such as {"y": 3, "A": (3, 3)}.')
    found: dict[str, Shape] = {}
    for key, given in (shapes or {}).items():
        sizes = given if isinstance(given, tuple | list) else [given]
        is_whole = all(isinstance(n, Integral) and n is not True and int(n) > 0 for n in sizes)
        if not is_whole or len(sizes) > _MOST_AXES or math.prod(map(int, sizes)) > MAX_TERMS:
            raise ModelError(
                f"shapes[{key!r}] is {given!r}, but must be a whole number from 1, or up to "
                f"{_MOST_AXES} of them, for at most {MAX_TERMS:,} entries."
            )
        found |= dict.fromkeys(names_of(key) if sizes else (), tuple(map(int, sizes)))
    return found


def read_definitions(statements: Sequence[Statement], taken: Collection[str]) -> dict[str, str]:
    definitions: dict[str, str] = {}
    for text, name, is_definition, _ in statements:
        if name and is_definition:
            if name in definitions:
                raise ModelError(f"{name} is defined twice.")
            if name in taken:
                raise ModelError(
                    f"{name} is defined, so it has no place in parameters=, known=, latent=, "
                    "noise= or shapes=."
                )
            definitions[name] = text
    return definitions


def each_entry(names: Iterable[str], shapes: Mapping[str, Shape]) -> tuple[str, ...]:
    """The names, with that of a vector or a matrix as all its entries."""
    if not shapes:
        return tuple(names)
    return tuple(entry_name(n, index) for n in names for index in np.ndindex(shapes.get(n, ())))
