"""The problem as classical total least squares sees it, with no entry of A(x) repeated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import ModelError
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.layout import build_layout
from xlsmodel.problem.problem import Origins, Problem
from xlsmodel.symbolic.calculus import substituted
from xlsmodel.symbolic.spec import Equation, Slot, Spec

T = TypeVar("T")


def unstructured(problem: Problem) -> Problem:
    """Give each slot a copy of its variable, with errors of its own.

    ``origins`` in the result says which entries each copy was taken from.
    """
    spec, layout, noise = problem.spec, problem.layout, problem.noise
    if spec.is_static:
        return problem
    if layout.records > 1 or any(
        p.row != p.column for p in noise.root.pieces if p.column not in noise.free
    ):
        raise ModelError(
            'criterion="tls" takes one record of a lagged model, with independent errors. '
            'Use criterion="stls", which keeps the structure.'
        )
    copied, sources = _copy_slots(spec, tuple(rows.size for rows in layout.rows))
    origins = {name: layout.reads[number][slot] for name, (number, slot) in sources.items()}
    values: Vector = {
        name: problem.values[source][:, read] for name, (source, read) in origins.items()
    }
    counts = {name: values[name].shape[1] for name in origins}
    lengths = tuple((name, (count,) if count > 1 else None) for name, count in counts.items())
    new = build_layout(copied, lengths)
    sizes = [rows.size for rows in layout.rows]
    if len({*sizes} - {1}) > 1 or [rows.size for rows in new.rows] != sizes:
        raise ModelError(
            'criterion="tls" needs the same lags in every equation. Use criterion="stls".'
        )
    sigmas = noise.root.columns_in(noise.blocks).row_sums()

    def copies(vector: Vector) -> Vector:
        whole = {key: np.broadcast_to(v, (len(v), layout.sizes[key])) for key, v in vector.items()}
        return {
            n: whole[source][:, read] for n, (source, read) in origins.items() if source in whole
        }

    def inherited(by_block: Mapping[Key, T]) -> dict[Key, T]:
        return {
            name: by_block[source] for name, (source, _) in origins.items() if source in by_block
        }

    pieces = [
        Piece(name, name, 0, 0, new.sizes[name], sigma) for name, sigma in copies(sigmas).items()
    ]
    copied_noise = replace(
        noise,
        root=Stencil(pieces, new.sizes),
        free={},
        level_of=inherited(noise.level_of),
        losses=inherited(noise.losses),
        magnitudes=copies(noise.magnitudes),
    ).with_gaps(copies({block.source: mask for block, mask in noise.free.items()}))
    return replace(
        problem,
        layout=new,
        values=values,
        gaps=copies(problem.gaps),
        noise=copied_noise,
        guesses={},
        origins=Origins(problem, origins),
    )


@lru_cache(maxsize=32)
def _copy_slots(spec: Spec, sizes: tuple[int, ...]) -> tuple[Spec, dict[str, tuple[int, int]]]:
    """A static model over the copies, and the equation and slot that each one copies.

    Equations that run along the index share the copy of a slot, as the columns of one data
    matrix do. Free-form equations are separate rows, and share nothing.
    """
    sources: dict[str, tuple[int, int]] = {}
    equations = []
    for number, equation in enumerate(spec.equations):
        row = f" in {number}" * (sizes[number] == 1)
        copies = [Slot(f"{slot.symbol}{row}") for slot in equation.slots]
        sources |= {copy.variable: (number, slot) for slot, copy in enumerate(copies)}
        renaming = {old.symbol: new.symbol for old, new in zip(equation.slots, copies, strict=True)}
        sides = substituted(equation.left, renaming), substituted(equation.right, renaming)
        equations.append(
            Equation(*sides, tuple(sorted(copies)), equation.text, None, equation.part)
        )
    return Spec(
        tuple(equations),
        spec.parameters,
        tuple(sorted(sources)),
        index=spec.index,
        glossary=spec.glossary,
    ), sources
