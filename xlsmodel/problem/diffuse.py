"""The diffuse start of a record: the first measurements, which determine its initial state."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.white import reaching_back

# Without a stretch that has no gaps, a diffuse start ends at this many times the samples it needs.
_PATIENCE = 3


def initial_entries(problem: Problem, read: Vector) -> Vector:
    """Of the outputs' entries that are ``read``, those that no row generates."""
    layout, spec = problem.layout, problem.spec
    found: Vector = {name: read[name] & layout.measured(name) for name in spec.outputs}
    for number, (name, generated) in layout.output_reads.items():
        found[name][:, generated] &= problem.masked.get(number, False)
    return found


def from_first_reading(problem: Problem) -> Problem:
    """The problem without the rows that read outputs before any of a record's was measured."""
    layout, spec = problem.layout, problem.spec
    carried = spec.outputs - reaching_back(spec).keys()
    if carried & layout.preceded:
        return problem
    unseen = _seen(problem, problem.entries_read()).sum(0) == 0
    early = np.zeros_like(unseen)
    for span in layout.spans(min(spec.sensors)):
        early[:, span] = np.logical_and.accumulate(unseen[:, span], 1)
    return problem.without_rows_of(dict.fromkeys(carried, early)) if early.any() else problem


def _seen(problem: Problem, read: Vector) -> np.ndarray:
    """For each measured output, the readings among the entries that are ``read``."""
    return np.array(
        [
            read[name] & ~problem.gaps.get(name, np.False_) & problem.layout.measured(name)
            for name in sorted(problem.spec.sensors)
        ]
    )


def _streaks(marked: np.ndarray) -> np.ndarray:
    """How many marked samples in a row end at each place."""
    places = np.arange(marked.shape[-1])
    return places - np.maximum.accumulate(np.where(marked, -1, places), axis=-1)


def diffuse_start(problem: Problem, together: int) -> Vector:
    """For each output, its scale in the diffuse start and zero beyond; for each equation, its rows.

    A diffuse start ends with the first stretch that has no gaps and holds a sample for every
    ``together`` initial entries. A record whose initial entries are all measured has none.
    """
    layout, spec = problem.layout, problem.spec
    read = problem.entries_read()
    initial = initial_entries(problem, read)
    known = {name: ~problem.gaps.get(name, np.zeros((1, 1), bool)) for name in initial}
    sensors = sorted(spec.sensors)
    seen = _seen(problem, read)
    counts = np.sum(list(initial.values()), axis=0)
    hidden = np.any([initial[name] & ~known[name] for name in initial], axis=0)
    inside = np.zeros_like(hidden)
    for span in layout.spans(sensors[0]):
        if (is_hidden := hidden[:, span].any(-1, keepdims=True)).any():
            needed = np.ceil(counts[:, span].sum(-1, keepdims=True) / together)
            inside[:, span] = is_hidden & _until_enough(seen[:, :, span], needed)
    if not inside.any():
        return {}
    # Only the ratios of the scales matter, to add up outputs whose units differ.
    scales = np.array(
        [_scale(problem.values[name], mask) for name, mask in zip(sensors, seen, strict=True)]
    )
    scales /= np.exp(np.log(scales).mean(0))
    found: Vector = dict(zip(sensors, scales * (seen & inside), strict=True))
    for number, rows in enumerate(layout.rows):
        found[number] = inside[:, -rows.size :] & ~problem.masked.get(number, np.False_)
    return found


def _until_enough(seen: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """The samples of one record that are in its diffuse start. ``seen`` leads with the outputs."""
    is_enough = (_streaks(np.all(seen, axis=0)) >= needed) | (
        seen.cumsum(-1).min(0) >= _PATIENCE * needed
    )
    return is_enough.cumsum(-1) - is_enough == 0


def _scale(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    deviation = np.broadcast_to(values, seen.shape).std(-1, keepdims=True, where=seen)
    return np.where(deviation > 0, deviation, 1.0)


def diffuse_start_alone(problem: Problem) -> Problem:
    """The diffuse start as a separate problem, with exact equations and noisy outputs."""
    scales = {key: scale for key, scale in problem.diffuse_start.items() if isinstance(key, str)}
    masked: Vector = {number: ~problem.diffuse_start[number] for number in problem.equations}
    noise = Noise(Stencil.diagonal(scales, problem.layout.sizes))
    alone = replace(problem, noise=noise, masked=masked, diffuse_start={}, is_stationary=False)
    if alone.is_sequential:
        # A window keeps at least two rows of each equation.
        live = (np.flatnonzero(~mask.all(0)).max(initial=1) for mask in masked.values())
        spare = min(
            rows.size - 1 - last for rows, last in zip(alone.layout.rows, live, strict=True)
        )
        alone = alone.window(0, problem.length - int(spare))
    read = alone.entries_read()
    gaps = {name: mask & read[name] for name, mask in alone.gaps.items() if name in read}
    return alone.with_noise(alone.noise.with_gaps(gaps))


def reads_initial_entries(alone: Problem, problem: Problem) -> bool:
    """Whether a diffuse start reaches every unmeasured initial entry of the whole problem."""
    read = alone.entries_read()
    return all(
        (hidden := mask & problem.gaps.get(name, np.False_)).sum()
        == (hidden[:, : alone.length] & read[name]).sum()
        for name, mask in initial_entries(problem, problem.entries_read()).items()
    )
