"""What kind of problem this is, without any of its numbers."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.linalg.pieces import Piece
from xlsmodel.problem.costs import Cost
from xlsmodel.symbolic.kernel import Kernel


class Form(IntEnum):
    """Of a piece of F. All but the last fill the main diagonal of their block."""

    CONSTANT = 0
    VARYING = 1
    WITH_ZEROS = 2
    GENERAL = 3


class Structure(NamedTuple):
    """``sparsity`` has the row, the column and the form of each piece of F.

    ``series`` are the variables that run along the index, and ``equation_losses`` those of the
    ``losses`` that apply to equation errors.
    """

    kernel: Kernel
    series: tuple[str, ...]
    sparsity: tuple[tuple[Key, Key, Form], ...]
    has_free_blocks: bool
    losses: frozenset[Cost]
    equation_losses: frozenset[Cost]
    levels: int

    @property
    def is_robust(self) -> bool:
        return any(loss.is_robust for loss in self.losses)

    @property
    def error_share(self) -> float:
        """How much of their pull the losses leave to normal equation errors."""
        return min((loss.mean_slope for loss in self.equation_losses), default=1.0)


def form_of(piece: Piece, length: int) -> Form:
    if not (piece.is_diagonal and piece.size == length):
        return Form.GENERAL
    values = piece.values
    if not isinstance(values, np.ndarray):
        return Form.CONSTANT if values else Form.WITH_ZEROS
    if np.count_nonzero(values) < values.size:
        return Form.WITH_ZEROS
    return Form.CONSTANT if piece.is_constant else Form.VARYING
