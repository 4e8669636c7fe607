"""The diffuse start of a record: the first measurements, which determine its initial state."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.problem import Problem

# Without a stretch that has no gaps, a diffuse start ends at this many times the samples it needs.
_PATIENCE = 3


def initial_entries(problem: Problem, read: Vector) -> Vector:
    """Of the outputs' entries that are ``read``, those that no row generates."""
    layout, spec = problem.layout, problem.spec
    found: Vector = {name: read[name] & layout.measured(name) for name in spec.outputs}
    for number, (name, generated) in layout.output_reads.items():
        found[name][:, generated] &= problem.masked.get(number, False)
    return found


def from_complete_start(problem: Problem) -> Problem:
    """The problem without the rows before each record's first stretch that has no gaps.

    Where that would cost half the measurements, only the gaps that the record begins with go.
    """
    layout, spec = problem.layout, problem.spec
    sensors = sorted(spec.sensors)
    shape = problem.members, problem.length
    known = np.array([np.broadcast_to(~problem.gaps.get(n, np.False_), shape) for n in sensors])
    depths = [spec.depths[name] for name in spec.outputs]
    # Any sensor tells of a latent state, but a measured one needs its own.
    whole = np.asarray(known.any(0) if spec.latent else known.all(0))
    needed = sum(depths) if spec.latent else max(depths)
    early = np.zeros(shape, bool)
    for span in layout.spans(sensors[0]):
        counts = known[:, :, span].sum(0)
        is_start = _streaks(whole[:, span][:, ::-1])[:, ::-1] >= needed
        leading, late = (np.logical_and.accumulate(mask, 1) for mask in (counts == 0, ~is_start))
        is_costly = 2 * (late * counts).sum(-1, keepdims=True) > counts.sum(-1, keepdims=True)
        early[:, span] = np.where(is_costly, leading, late)
    return problem.without_rows_of(dict.fromkeys(spec.outputs, early)) if early.any() else problem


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
    seen = np.array([read[name] & known[name] & layout.measured(name) for name in sensors])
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
    alone = replace(problem, noise=noise, masked=masked, diffuse_start={})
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
