"""The error of discretisation, and the mesh that makes it small beside those of the readings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.continuous import radau
from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.mesh import Cuts, Mesh
from xlsmodel.continuous.relaxation import TIGHT, Stage
from xlsmodel.continuous.target import Target
from xlsmodel.errors import DataError

MOST_STEPS = 2_000_000
# The error that is allowed, in standard errors. It bounds that of every estimate.
TOLERANCE = 0.008
# One round cuts a step into at most so many.
_MOST_PIECES = 6
# A value counts as no smaller than this share of the largest that its unknown has had.
_LEAST_SHARE = 1e-3
# The defect falls with this power of the step.
_DEFECT_ORDER = 4


def split(course: Course, counts: np.ndarray) -> Course:
    require_room(course.mesh, counts.sum())
    return course.cut(Cuts.even(counts))


def require_room(mesh: Mesh, steps: float, time: float | None = None) -> None:
    """``time`` is where they are short."""
    if steps > MOST_STEPS:
        where = "" if time is None else f", as it changes so fast near {time:g}"
        raise DataError(
            f"the solution from {mesh.times.min():g} to {mesh.times.max():g} needs a grid of more "
            f"than the limit of {MOST_STEPS:,} steps{where}. Check the parameters and the units "
            "of the time, or take a shorter span."
        )


def forced(course: Course) -> Course:
    """The same, with what its equations miss by as their forcing."""
    gains = course.gains
    misses = np.divide(course.jet[..., -1], gains, np.zeros(course.path.shape), where=gains != 0)
    forcing = misses if course.forcing is None else misses + course.forcing
    return replace(course, forcing=forcing)


def halved(course: Course) -> Course:
    """On steps of half the length. What the old stages missed by is no error of the mesh."""
    return forced(course).cut(Cuts.even(course.mesh.halves))


def defects(course: Course, fine: Course, largest: np.ndarray) -> np.ndarray:
    """For each step, how far its halves are from their equations, as a share of the unknowns."""
    counts = course.mesh.halves
    least = _LEAST_SHARE * np.broadcast_to(largest, course.path[:, 0].shape).repeat(counts, 0)
    sizes = np.maximum(np.abs(fine.path).max(1), least)
    shares = np.abs(fine.blocks[..., -1]) / fine.row_sizes(np.where(sizes > 0, sizes, 1.0))
    shares = np.where(np.tile(course.field.is_moving, radau.STAGES), shares, 0.0)
    worst = np.maximum.reduceat(shares.max(1), counts.cumsum() - counts)
    return np.nan_to_num(worst, nan=1.0).clip(max=1.0) * (counts > 1)


def pieces(defects: np.ndarray, allowed: float) -> np.ndarray:
    """How many to cut each step into, for none to have more than this defect."""
    return np.ceil((defects / allowed) ** (1 / _DEFECT_ORDER)).clip(1, _MOST_PIECES).astype(int)


def needed_pieces(
    course: Course, target: Target, tolerance: float = TOLERANCE
) -> np.ndarray | None:
    """How many to cut each step into; None if the mesh is fine enough.

    The error is how far halving the steps would move the path, at its best first values, in units
    of the readings' sigmas. A hidden state is held to the same share of its range.
    """
    fine = halved(course)
    stage = Stage.at(fine, target, TIGHT)
    solved = replace(stage, readings=fine.path[:, -1]).solved(fine)
    moves = solved.moves[fine.mesh.read, -1, :, -1]
    hidden = stage.scales * np.sqrt(len(moves)) * target.unit
    error = np.linalg.norm(moves / np.where(target.counts > 0, target.sigmas, hidden))
    if error <= tolerance:
        return None
    found = defects(course, fine, np.abs(course.path).max((0, 1)))
    if not found.any():
        return None
    # Find the defect that, if no step had more, would leave a part of the tolerance.
    parts = (found / found.max()) ** ((radau.ORDER + 1) / _DEFECT_ORDER)
    wanted = parts.sum() * 0.6 * tolerance / np.nan_to_num(error, nan=np.inf)
    allowed = found.max() * 0.6 ** np.arange(1, 40)
    for each in allowed:
        counts = pieces(found, each)
        if (parts / counts**radau.ORDER).sum() <= wanted or counts.max() == _MOST_PIECES:
            break
    return counts
