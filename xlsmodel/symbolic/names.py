"""The user's names for parameters and variables, however they are spelt."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import sympy
from sympy.matrices.expressions.matexpr import MatrixElement

from xlsmodel.errors import ModelError

Shape = tuple[int, ...]

_SYMBOLS = (sympy.Symbol, sympy.IndexedBase, sympy.Indexed, sympy.MatrixSymbol, MatrixElement)
_ENTRY = re.compile(r"([^\[\]]+)\[(\s*-?\d{1,18}\s*(?:,\s*-?\d{1,18}\s*)*)\]")
_WORD = re.compile(r"(?:`[^`]*`|[^\s,\[`]+|[\[`])(?:\s*\[[^\[\]]*\])?")


def entry_name(base: str, indices: Iterable[int]) -> str:
    """``a`` and (0, 1) give ``a[0, 1]``; no indices give ``a``."""
    inside = ", ".join(map(str, indices))
    return f"{base}[{inside}]" if inside else base


def split_name(name: str) -> tuple[str, tuple[int, ...]]:
    """The inverse of ``entry_name``."""
    match = _ENTRY.fullmatch(name)
    return (match[1].strip(), tuple(map(int, match[2].split(",")))) if match else (name, ())


def base_of(name: str) -> str:
    """The name without its indices or its label."""
    return name.partition("[")[0]


def primed(name: str, order: int) -> str:
    """The name of a derivative: ``x''``, or for an entry ``x''[0]``."""
    base, bracket, rest = name.partition("[")
    return base + "'" * order + bracket + rest


def unprimed(name: str) -> tuple[str, int]:
    """The inverse of ``primed``."""
    base, bracket, rest = name.partition("[")
    bare = base.rstrip("'")
    return bare + bracket + rest, len(base) - len(bare)


def staged(name: str, stage: int) -> str:
    """The name of a variable at a stage within a step of continuous time."""
    return f"<{name} {stage + 1}>"


def unstaged(name: str) -> str:
    """The inverse of ``staged``, which leaves any other name."""
    return re.sub(r"^<(.+) \d>$", r"\1", name)


class Family(NamedTuple):
    """The entries of an array, row by row."""

    names: list[str]
    shape: Shape


def family(base: str, names: Iterable[object]) -> Family | None:
    """The name itself, if it is among these; or else its entries, if they fill an array from 0."""
    found = [n for n in names if isinstance(n, str) and (n == base or n.startswith(f"{base}["))]
    if base in found:
        return Family([base], ())
    indices = sorted(split_name(name)[1] for name in found)
    shape = tuple(k + 1 for k in indices[-1]) if indices else ()
    if (
        min(shape, default=0) < 1
        or math.prod(shape) != len(indices)
        or indices != [*np.ndindex(shape)]
    ):
        return None
    return Family([entry_name(base, index) for index in indices], shape)


def labelled_family(base: str, names: Iterable[object]) -> Family | None:
    """Its entries in a row, whatever stands between their brackets."""
    found = [name for name in names if isinstance(name, str) and name.startswith(f"{base}[")]
    return Family(found, (len(found),)) if found else None


def shapes_among(names: Collection[str]) -> dict[str, Shape]:
    """The shape of each array whose entries these are."""
    bases = {base for base, index in map(split_name, names) if index}
    return {base: whole.shape for base in sorted(bases) if (whole := family(base, names))}


def name_of(key: object) -> str:
    """The name of a string or a sympy symbol: ``"a"``, ``"a[1]"`` or ``"A[0, 1]"``."""
    if not isinstance(key, (str, *_SYMBOLS)):
        raise ModelError(f"{key!r} is not a name. Give a string or a sympy symbol.")
    base, indices = split_name(str(getattr(key, "name", key)).strip())
    return entry_name(base.strip("`"), indices)


def names_of(keys: object) -> tuple[str, ...]:
    """The names in a string (``"a b"`` or ``"a, b"``), a symbol, or an iterable of them."""
    if keys is None:
        return ()
    if isinstance(keys, str):
        return tuple(map(name_of, _WORD.findall(keys)))
    if isinstance(keys, sympy.MatrixBase):
        keys = keys.flat()
    if isinstance(keys, _SYMBOLS) or not (isinstance(keys, Iterable) and np.iterable(keys)):
        return (name_of(keys),)
    if isinstance(keys, (set, frozenset)):
        keys = sorted(keys, key=str)
    return tuple(name for key in keys for name in names_of(key))
