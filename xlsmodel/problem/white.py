"""White latent variables, declared by ``e[t] = 0``, which were noise before the record too."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import numpy as np

from xlsmodel.blocks import Block, Kind, error_key
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.vectors import select
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.noise import Noise
from xlsmodel.symbolic.spec import Spec


@lru_cache(maxsize=128)
def white_variables(spec: Spec) -> dict[str, int]:
    """The latent variables whose equation is e[t] = 0, with its number."""
    return {
        slot.variable: number
        for number, equation in enumerate(spec.equations)
        if (slot := equation.output) and slot.variable in spec.latent and not slot.fixed
        if equation.residual in (slot.symbol, -slot.symbol)
    }


@lru_cache(maxsize=128)
def reaching_back(spec: Spec) -> dict[str, int]:
    """Those of them whose lags would cost rows."""
    white, names = white_variables(spec), set[str]()
    for equation in spec.equations:
        moving = [slot for slot in equation.slots if not slot.fixed]
        oldest = min((slot.offset for slot in moving if slot.variable not in white), default=None)
        names |= {slot.variable for slot in moving if oldest is not None and slot.offset < oldest}
    return {name: number for name, number in white.items() if name in names}


def with_earlier_noise(noise: Noise, layout: Layout, names: Collection[str]) -> Noise:
    """Before each record, these variables have the errors of their equations' first rows.

    So they share those errors' levels, losses and correlations.
    """
    pieces, level_of, losses = [], {**noise.level_of}, {**noise.losses}
    for number, (name, _) in layout.output_reads.items():
        if name not in names:
            continue
        starts = layout.starts(name)
        size = int(starts[-1])
        is_before = ~layout.measured(name)[:size]
        first_rows = starts[np.searchsorted(starts, np.flatnonzero(is_before))] - layout.padding
        for piece in noise.root.rows_in([error_key(number)]).pieces:
            sigmas = np.atleast_2d(select(piece.values, first_rows.clip(max=piece.size - 1)))
            values, block = np.zeros((len(sigmas), size)), Block(Kind.START, piece.column)
            values[:, is_before] = sigmas
            pieces.append(Piece(name, block, 0, 0, size, values))
            if piece.column in level_of:
                level_of[block] = level_of[piece.column]
            if piece.column in losses:
                losses[block] = losses[piece.column]
    return replace(noise.with_start(pieces), level_of=level_of, losses=losses)
