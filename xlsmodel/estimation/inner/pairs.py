"""Posterior covariances between the things that one row of an equation reads."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlsmodel.blocks import Block, Key, Kind
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine

# Two stencils with the same single block of rows, whose columns are blocks of u or equations.
Pair = tuple[Stencil, Stencil]


def covariances(system: KKTSystem, pairs: Sequence[Pair]) -> list[np.ndarray]:
    """For each pair, the diagonal of left K⁻¹ right'. One inverse serves them all."""
    sizes, sides = dict(system.problem.sizes), (list[Piece](), list[Piece]())
    keys: list[Key] = [Block(Kind.PAIR, place) for place in range(len(pairs))]
    for key, pair in zip(keys, pairs, strict=True):
        for side, stencil in zip(sides, pair, strict=True):
            side += [piece._replace(row=key) for piece in stencil.pieces]
            sizes.update((key, stencil.sizes[piece.row]) for piece in stencil.pieces)
    found = system.covariances(*(Stencil(side, sizes) for side in sides))
    return [found.get(key, np.zeros((1, 1))) for key in keys]


def curvature_pairs(linearisation: Linearisation) -> list[Pair]:
    """The two slots of each second derivative in the data."""
    return [
        (linearisation.slot_root(number, a), linearisation.slot_root(number, b))
        for number, a, b, _ in linearisation.hessian
    ]


def mean_curvature(linearisation: Linearisation, among: Sequence[np.ndarray]) -> Vector:
    """½ tr(∂²g/∂x² V) for each row, from the covariances of its ``curvature_pairs``."""
    found: Vector = {}
    for (number, a, b, values), covariance in zip(linearisation.hessian, among, strict=False):
        shape = np.ones_like(linearisation.residual[number])
        found = combine(found, {number: shape * values * covariance / (1 + (a == b))})
    return found
