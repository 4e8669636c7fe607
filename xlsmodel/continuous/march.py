"""The solution from given first states, by Newton's method on many steps at once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.continuous.collocation import Course
from xlsmodel.continuous.mesh import Mesh
from xlsmodel.continuous.refinement import defects, halved, pieces, require_room, split
from xlsmodel.errors import DataError, listed

# The defect of a step, as a share of the unknowns. The error at its end is far smaller.
FINE, COARSE = 1e-7, 1e-5
_WIDEST, _MOST_PASSES = 256, 12
# Newton's method has converged once a step is below this share of each unknown.
_TOLERANCE = 1e-9
_TINY = 1e-100
# An unknown that stays at zero takes up less than this share of the others, by rounding twice.
_LEAK = 1e-26
# A step that is shorter than this share of its time has met a singularity.
_SHORTEST = 1e-13
# In steps: what any part costs, and the work over which a pace is taken. It may be so far off.
_FIXED_WORK, _STRETCH, _DOUBT = 100, 200_000, 3


def marched(course: Course, allowed: float = FINE) -> Course:
    """On a mesh that is refined as it needs. The path is a guess, or NaN where there is none.

    A state with no initial value starts from the first step of its record's path.
    """
    records = (course.part(course.mesh.record(k)) for k in range(len(course.mesh.firsts)))
    return Course.joined([part for record in records for part in _parts(record, allowed)])


class _Pace:
    """Refuses a record that would pass the limit, once a long stretch of work has shown that."""

    def __init__(self, whole: Mesh) -> None:
        self._whole, self._work, self._mark = whole, 0, (whole.times[0], 0)

    def check(self, next_: Mesh, steps: int) -> None:
        """So many ``steps`` are done."""
        self._work += _FIXED_WORK + len(next_)
        if self._work > _STRETCH:
            (time, before), now = self._mark, next_.times[0] - next_.lengths[0]
            left = (self._whole.times[-1] - now) / (now - time) if now != time else 0.0
            require_room(self._whole, steps + (steps - before) * left / _DOUBT, now)
            self._work, self._mark = 0, (now, steps)


def _parts(record: Course, allowed: float) -> list[Course]:
    edges = [0, *range(record.mesh.is_at_start.sum(), len(record.mesh), _WIDEST), len(record.mesh)]
    pending = [record.part(slice(*edges[k : k + 2])) for k in range(len(edges) - 1)][::-1]
    done, settled, states = list[Course](), 0, record.field.states
    last = largest = np.zeros(record.field.size)
    pace = _Pace(record.mesh)
    while pending:
        part = pending.pop()
        pace.check(part.mesh, settled)
        if done:
            part = replace(part, before=last[:states])
        # A state that starts from zero may stand under a logarithm.
        near = np.where(np.abs(last) < _TINY, _TINY, last) if done else 1.0
        guess = np.where(np.isnan(part.path), near, part.path)
        found, size = _solved(replace(part, path=guess), largest), len(part.mesh)
        if found is None and size > 1:
            part = replace(part, path=np.nan * part.path)
            pending += [part.part(slice(size // 2, None)), part.part(slice(size // 2))]
            continue
        counts = np.array([4])
        if found:
            reached = np.maximum.accumulate(np.maximum(np.abs(found.path).max(1), largest))
            sizes = np.maximum(reached, 1e-6 * _above_rounding(reached[-1]))
            counts = pieces(defects(found, halved(found), sizes), allowed)
            if counts.max() == 1:
                done.append(found)
                settled += size
                last, largest = found.path[-1, -1], reached[-1]
                if found.mesh.is_at_start[-1]:  # the initial values, without rounding
                    last = np.r_[found.knots[0, 0], last[states:]]
                continue
        mesh = part.mesh
        if (
            (counts > 1)
            & (abs(mesh.lengths) <= _SHORTEST * np.maximum(abs(mesh.times), mesh.spans))
        ).any():
            raise _singular(part, last)
        finer = split(found or replace(part, path=np.nan * part.path), counts)
        starts = reversed(range(0, len(finer.mesh), _WIDEST))
        pending += [finer.part(slice(k, k + _WIDEST)) for k in starts]
    return done


def _solved(course: Course, largest: np.ndarray) -> Course | None:
    """None once the steps grow, so that no time is lost on a stretch that is too long."""
    lengths = [np.inf] * 3
    for _ in range(_MOST_PASSES * (1 + 4 * course.mesh.is_first[0])):
        step = course.responses()[..., -1]
        course = replace(course, path=course.path + step)
        sizes = _above_rounding(np.maximum(np.abs(course.path).max((0, 1)), 1e-3 * largest))
        lengths.append((np.abs(step) / sizes).max())
        if lengths[-1] < _TOLERANCE:
            return course
        if not (lengths[-1] < lengths[-4] or course.mesh.is_first[0]):
            break
    return None


def _above_rounding(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > _LEAK * sizes.max(), sizes, sizes.max()) + _TINY


def _singular(part: Course, last: np.ndarray) -> DataError:
    mesh, names = part.mesh, part.field.system.unknowns
    time = mesh.times[0] - mesh.lengths[0]
    if mesh.is_first[0]:
        return DataError(
            f"the equations have no solution at the first time, {time:g}. Check the initial values "
            "and the parameters."
        )
    sizes = [f"{name} = {value:.3g}" for name, value in zip(names, last, strict=True)]
    return DataError(
        f"the solution blows up, or leaves the domain of its equations, at t = {time:.6g}, where "
        f"{listed(sizes, 4)}. Check the parameters and the initial values, or stop before then."
    )
