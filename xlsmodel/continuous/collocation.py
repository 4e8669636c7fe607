"""The equations of every step, linearised along a path; and banded least squares in the path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpbsv, dtbtrs

from xlsmodel.caching import cached
from xlsmodel.continuous import radau
from xlsmodel.continuous.field import Field
from xlsmodel.continuous.mesh import Cuts, Mesh, within
from xlsmodel.linalg.memory import require_memory

_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Course:
    """A ``path`` (steps, stages, unknowns), and the ``values`` of all the constants' entries.

    It starts from the states ``before``, if it is the continuation of another. ``forcing`` is what
    the equations' left sides exceed their right sides by, in the shape of the path.
    """

    field: Field
    mesh: Mesh
    path: np.ndarray
    values: np.ndarray
    before: np.ndarray | None = None
    forcing: np.ndarray | None = None

    @cached
    def _initial(self) -> np.ndarray:
        """(records, given states, constants + 1)."""
        firsts = self.mesh.firsts
        constants, inputs = self.values[self.mesh.entries[firsts]], self.mesh.inputs[firsts, -1]
        return self.field.first(firsts.shape, *constants.T, *inputs.T)

    @cached
    def knots(self) -> np.ndarray:
        """The states where each step begins, and at its stages."""
        states, firsts, given = (
            self.path[..., : self.field.states],
            self.mesh.firsts,
            self.field.given,
        )
        knots = np.empty((len(states), radau.STAGES + 1, states.shape[2]))
        knots[:, 1:], knots[1:, 0], knots[firsts, 0] = states, states[:-1, -1], states[firsts, -1]
        if len(given) and len(firsts):
            knots[firsts[:, None], 0, given] = self._initial[..., -1]
        if self.before is not None:
            knots[0, 0] = self.before
        return knots

    @property
    def rises(self) -> np.ndarray:
        """The slope of each state at each stage, times the length of the step."""
        return radau.SLOPES[:, 1:] @ (self.knots[:, 1:] - self.knots[:, :1])

    @cached
    def jet(self) -> np.ndarray:
        """(steps, stages, equations, unknowns + states + constants + 1). See ``Jet``."""
        field, mesh = self.field, self.mesh
        width = (radau.STAGES + 1) * field.size + len(field.constants) + 1
        require_memory(8 * len(mesh) * width**2, f"a mesh of {len(mesh):,} steps")
        is_shared = len(self.values) == len(field.constants)
        constants = self.values if is_shared else self.values[mesh.entries.T, None]
        varying = (np.moveaxis(each, -1, 0) for each in (self.path, self.rises, mesh.inputs))
        arguments = *next(varying), *next(varying), *constants, *next(varying)
        jet = field.step(
            self.path.shape[:2], *arguments, mesh.lengths[:, None], 1.0 * mesh.is_at_start[:, None]
        )
        # Within a step nothing reads an output, which stays where its equation has no value.
        for late in field.system.late:
            inner = jet[:, :-1, late]
            inner[~np.isfinite(inner.sum(-1))] = np.eye(jet.shape[-1])[late]
        if self.forcing is not None:
            jet[..., -1] -= self.forcing * self.gains
        return jet

    @property
    def gains(self) -> np.ndarray:
        """What each equation has been multiplied by."""
        is_state = np.arange(self.field.size) < self.field.states
        return np.where(is_state, self.mesh.lengths[:, None, None], 1.0)

    @cached
    def blocks(self) -> np.ndarray:
        """For each step, its equations by stage, against: the end of the step before, its own
        stages, the constants, and the residual."""
        size, states, jet = self.field.size, self.field.states, self.jet
        in_path = np.zeros((*jet.shape[:3], radau.STAGES + 1, size))
        in_path[..., :states] = (
            radau.SLOPES[:, None, :, None] * jet[..., None, size : size + states]
        )
        for stage in range(radau.STAGES):
            in_path[:, stage, :, stage + 1] += jet[:, stage, :, :size]
        blocks = np.concatenate(
            [in_path.reshape(*jet.shape[:3], -1), jet[..., size + states :]], -1
        )
        blocks = blocks.reshape(len(jet), radau.STAGES * size, -1)
        firsts, given = self.mesh.firsts, self.field.given
        if len(given) and len(firsts):
            opening = blocks[firsts, :, :size]
            in_constants = opening[..., given] @ self._initial[..., :-1]
            blocks[firsts, :, (radau.STAGES + 1) * size : -1] += in_constants
            blocks[firsts[:, None], :, given] = 0.0
        return blocks

    def responses(self, spread: np.ndarray | None = None) -> np.ndarray:
        """(steps, stages, unknowns, columns): the changes in the path that keep to the equations.

        The columns are for each state at the start of a record, for the constants as ``spread``
        (steps, constants, any) moves them, and for Newton's step. NaN if there is no such change.
        """
        blocks, size, states = self.blocks, self.field.size, self.field.states
        end = (radau.STAGES + 1) * size
        rest = [] if spread is None else [blocks[..., end:-1] @ spread]
        right = np.concatenate([blocks[..., :states], *rest, blocks[..., -1:]], -1)
        units = 1 / np.abs(blocks[..., size:end]).max(-1, keepdims=True)
        try:
            moves = np.linalg.solve(units * blocks[..., size:end], -units * right)
        except np.linalg.LinAlgError:
            moves = np.nan * right
        moves = moves.reshape(len(moves), radau.STAGES, size, -1)
        is_carried = ~self.mesh.is_first[:, None, None, None]
        is_carried[0] = False
        carried = moves[..., :states] * is_carried
        moves[..., :states] *= ~is_carried
        # The states at the ends of the steps follow from a triangular band.
        band, (down, across) = np.zeros((len(moves), states, 2 * states)), np.indices((states,) * 2)
        band[:-1, across, states + down - across] = -carried[1:, -1, :states]
        ends = moves[:, -1, :states].reshape(len(moves) * states, -1)
        ends = dtbtrs(band.reshape(len(ends), -1).T, ends, "L", diag="U")[0]
        moves[1:] += carried[1:] @ ends.reshape(len(moves), 1, states, -1)[:-1]
        return moves

    def is_undefined(self, steps: np.ndarray) -> np.ndarray:
        """(steps, unknowns): where the path only stands in for a value that does not exist."""
        is_late = np.isin(np.arange(self.field.size), self.field.system.late)
        return np.outer(self.mesh.is_at_start[steps], is_late)

    def within_domain(self) -> Course:
        """With the path drawn straight across any stages at which the equations have no value."""
        is_inside = np.isfinite(self.jet.sum((2, 3)))
        if is_inside.all():
            return self
        # A step of no length has a value anywhere, so the next that has a length speaks for it.
        is_long = np.r_[self.mesh.lengths[:-1] != 0, True]
        nexts = np.flatnonzero(is_long)[is_long.cumsum() - is_long]
        is_inside = (is_inside & (is_long | is_inside[nexts, 0])[:, None]).ravel()
        if not is_inside.any():
            return self
        places, columns = np.arange(len(is_inside)), self.path.reshape(len(is_inside), -1).T
        path = [np.interp(places, places[is_inside], each[is_inside]) for each in columns]
        return replace(self, path=np.transpose(path).reshape(self.path.shape))

    def row_sizes(self, scales: np.ndarray) -> np.ndarray:
        """How far each row of the blocks is off if the unknowns are off by their scales."""
        scales = np.tile(scales, radau.STAGES + 1)
        terms = self.blocks[..., : scales.shape[-1]] * scales[..., None, :]
        sizes = np.sqrt(np.vecdot(terms, terms))
        return np.where(sizes > 0, sizes, 1.0)

    def cut(self, cuts: Cuts) -> Course:
        """The same curves on a finer mesh."""
        path = within(self.path, cuts)
        path[..., : self.field.states] = radau.cubic(cuts.stages) @ self.knots[cuts.parents]
        forcing = None if self.forcing is None else within(self.forcing, cuts)
        return replace(self, mesh=self.mesh.cut(cuts), path=path, forcing=forcing)

    @classmethod
    def joined(cls, parts: Sequence[Course]) -> Course:
        forcing = [part.forcing for part in parts if part.forcing is not None]
        return replace(
            parts[0],
            mesh=Mesh.joined([part.mesh for part in parts]),
            path=np.concatenate([part.path for part in parts]),
            forcing=np.concatenate(forcing) if forcing else None,
        )

    def part(self, steps: slice) -> Course:
        forcing = None if self.forcing is None else self.forcing[steps]
        return replace(self, mesh=self.mesh[steps], path=self.path[steps], forcing=forcing)


class Solved(NamedTuple):
    """A sum of squares that has been minimised over the path, as a function of the constants.

    With z for their changes and then a one, the path changes by −``moves`` z, and each step leaves
    z' ``grams`` z. ``cost`` is the sum as it stood. All are NaN if there is no solution.
    """

    moves: np.ndarray
    grams: np.ndarray
    cost: float


def least_squares(
    course: Course, rows: np.ndarray, weights: np.ndarray, misses: np.ndarray, ridge: np.ndarray
) -> Solved:
    """Of the equations times ``rows``, and of readings that the ends of the steps miss by so much.

    ``weights`` are those of their squares, and ``ridge`` that of the squares of all changes.
    """
    blocks, firsts = course.blocks * rows[..., None], course.mesh.firsts
    steps, inner, _ = blocks.shape
    size = inner // radau.STAGES
    width, ends = inner + size, np.arange(inner, inner + size)
    # A state with no initial value starts from the end of its own first step.
    blocks[firsts, :, inner:width] += blocks[firsts, :, :size]
    blocks[firsts, :, :size] = 0.0
    grams = blocks.mT @ blocks
    grams[:, ends, ends] += weights
    grams[:, ends, -1] += weights * misses
    grams[:, -1, -1] += np.vecdot(weights * misses, misses)
    places, is_inside = _skew(width, grams.shape[1])
    band = grams.reshape(steps, -1).take(places, 1) * is_inside
    band, border = _overlapped(band, size), _overlapped(grams[:, :width, width:], size)
    diagonal = band.reshape(steps, radau.STAGES, size, width)[..., 0]
    diagonal += _ROUNDING * diagonal + ridge
    _, moves, fault = dpbsv(
        band.reshape(-1, width).T, border.reshape(steps * inner, -1), lower=1, overwrite_ab=1
    )
    moves = moves.reshape(border.shape) * (np.nan if fault else 1.0)
    left = grams[:, width:, width:] - border.mT @ moves
    return Solved(moves.reshape(steps, radau.STAGES, size, -1), left, grams[:, -1, -1].sum())


def _overlapped(windows: np.ndarray, size: int) -> np.ndarray:
    """With the first rows of each step, which are the last of the one before, added to those."""
    own = windows[:, size:].copy()
    own[:-1, -size:] += windows[1:, :size]
    return own


@lru_cache(maxsize=32)
def _skew(width: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """In a flat square matrix, the places of each column from its diagonal down, as in a band."""
    columns, below = np.indices((width, width))
    is_inside = columns + below < width
    return is_inside * ((columns + below) * stride + columns), 1.0 * is_inside
