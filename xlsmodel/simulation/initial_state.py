"""What a simulated record starts from: the values that are given, and those before it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.linalg import small
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import Columns, place
from xlsmodel.simulation.transition import (
    MOST_PASSES,
    TOLERANCE,
    Transition,
    output_reads,
    present_inverse,
)


def keeping(problem: Problem, kept: Columns) -> Problem:
    """The problem with these outputs as given, less their rows. They may stop early, or be NaN."""
    layout, values, gaps, masked = (
        problem.layout,
        {**problem.values},
        {**problem.gaps},
        {**problem.masked},
    )
    for number, (name, read) in output_reads(problem).items():
        if name in kept:
            padded = [
                np.r_[own, np.full(max(n - len(own), 0), np.nan)] if own.ndim == 1 else own
                for own, n in zip(kept[name], layout.samples, strict=True)
            ]
            given = place(layout, name, padded, f"truth[{name!r}]")
            is_kept = ~np.isnan(given) & layout.measured(name)
            values[name], gaps[name] = np.where(is_kept, given, values[name]), gaps[name] & ~is_kept
            masked[number] = masked.get(number, False) | is_kept[:, read]
    return replace(problem, values=values, gaps=gaps, masked=masked)


def with_initial_state(
    problem: Problem, initial: Collection[str], rng: np.random.Generator, runs: int
) -> Vector:
    """The values, with samples before each record for the variables that are not in ``initial``.

    Inputs have always had their first value. Outputs come from the steady state that this gives,
    or are zero for a linear recursion that has none.
    """
    layout, spec = problem.layout, problem.spec
    entries, wanted = {name: own.copy() for name, own in problem.values.items()}, []
    for name in sorted(layout.preceded.intersection(layout.series).difference(initial)):
        spans = layout.spans(name)
        for span in spans if name not in spec.outputs else ():
            entries[name][:, span.start - layout.padding : span.start] = entries[name][
                :, span.start
            ]
        if name in spec.outputs and any(
            problem.gaps[name][0, span][: spec.depths[name]].any() for span in spans
        ):
            wanted.append(name)
    if not wanted:
        return entries
    transition = Transition(problem, np.zeros((1, 0)))
    started = entries | {name: entries[name].repeat(runs, 0) for name in wanted}
    for span in layout.spans(wanted[0]):
        drawn = _steady(transition, entries, span.start, problem.noise.root, rng, runs)
        if drawn is not None:
            for name in wanted:
                before = slice(span.start - transition.depth, span.start)
                started[name][:, before] = drawn[:, ::-1, transition.outputs.index(name)]
        elif not transition.problem.kernel.linear_in_data:
            raise DataError(
                "this recursion has no stable steady state to start from. Give the samples "
                f"before the record with initial={{{wanted[0]!r}: values}}."
            )
    return started


def _steady(
    transition: Transition,
    entries: Vector,
    first: int,
    root: Stencil,
    rng: np.random.Generator,
    runs: int,
) -> np.ndarray | None:
    """Outputs (runs, lags, outputs) before ``first``, newest first, from the steady state.

    The inputs and the errors, whose ``root`` is F, are taken to have always been as they are
    there. A nonlinear recursion is linearised. The result is None if there is no stable state.
    """
    from scipy.linalg import solve_discrete_lyapunov

    count, size, places = (
        len(transition.outputs),
        len(transition.outputs) * transition.depth,
        np.array([first]),
    )
    level = np.ones(count)
    for _ in range(MOST_PASSES):
        residual, slopes = transition(
            entries, places, np.tile(level, (1, 1, transition.depth + 1, 1))
        )
        change = small.apply(small.inverse(slopes[0].sum(2)), residual[0])[0]
        level = level - change
        if not (np.abs(change) > TOLERANCE * np.abs(level)).any():
            break
    gain = present_inverse(slopes)[0, 0]
    companion = np.eye(size, k=-count)
    companion[:count] = -gain @ slopes[0, 0, :, 1:].reshape(count, size)
    is_steady = (np.abs(change) <= 1e-6 * np.abs(level) + 1e-300).all()
    if not (is_steady and np.isfinite(companion).all() and np.isfinite(level).all()):
        return None
    if np.abs(np.linalg.eigvals(companion)).max() > 1 - 1e-7:
        return None
    problem, probes = transition.problem, {}
    for key, (number, (_, read)) in zip(
        problem.layout.errors, output_reads(problem).items(), strict=True
    ):
        probes[key] = np.zeros((count, 1, problem.sizes[key]))
        probes[key][:, 0, first - read.start] = gain[:, number]
    shocks = np.zeros((size, size))
    for weights in root.T(probes).values():
        shocks[:count, :count] += weights[:, 0] @ weights[:, 0].T
    spread = small.covariance_root(solve_discrete_lyapunov(companion, shocks))
    return level + (rng.standard_normal((runs, size)) @ spread.T).reshape(runs, -1, count)
