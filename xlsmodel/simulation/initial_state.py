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
from xlsmodel.simulation.transition import MOST_PASSES, TOLERANCE, Transition, present_inverse

# Where rounding keeps Newton's method from its tolerance, a last step below this share will do.
_NEARLY_STEADY = 1e-6
# A pole this near the unit circle is on it: a repeated one is found to only half the digits.
_UNIT_ROOT = 1e-7
# A step this small is on its way to a steady state of zero.
_UNDERFLOW = 1e-300


def keeping(problem: Problem, kept: Columns) -> Problem:
    """The problem with these outputs as given, less their rows. They may stop early, or be NaN."""
    layout = problem.layout
    values, gaps, masked = {**problem.values}, {**problem.gaps}, {**problem.masked}
    for number, (name, read) in problem.layout.output_reads.items():
        if name in kept:
            padded = [
                np.r_[record, np.full(max(n - len(record), 0), np.nan)]
                if record.ndim == 1
                else record
                for record, n in zip(kept[name], layout.samples, strict=True)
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
    entries, wanted = {name: values.copy() for name, values in problem.values.items()}, []
    for name in sorted(layout.preceded.intersection(layout.series).difference(initial)):
        spans = layout.spans(name)
        for span in spans if name not in spec.outputs else ():
            before = slice(span.start - layout.padding, span.start)
            entries[name][:, before] = entries[name][:, span.start]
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

    count, places = len(transition.outputs), np.array([first])
    size, level = count * transition.depth, np.ones(count)
    for _ in range(MOST_PASSES):
        residual, jacobian = transition(
            entries, places, np.tile(level, (1, 1, transition.depth + 1, 1))
        )
        change = small.apply(small.inverse(jacobian[0].sum(2)), residual[0])[0]
        level = level - change
        if not (np.abs(change) > TOLERANCE * np.abs(level)).any():
            break
    gain = present_inverse(jacobian)[0, 0]
    companion = np.eye(size, k=-count)
    companion[:count] = -gain @ jacobian[0, 0, :, 1:].reshape(count, size)
    is_steady = (np.abs(change) <= _NEARLY_STEADY * np.abs(level) + _UNDERFLOW).all()
    if not (is_steady and np.isfinite(companion).all() and np.isfinite(level).all()):
        return None
    if np.abs(np.linalg.eigvals(companion)).max() > 1 - _UNIT_ROOT:
        return None
    problem, reads = transition.problem, transition.problem.layout.output_reads
    probes: Vector = {}
    for key, number in problem.layout.errors.items():
        probes[key] = np.zeros((count, 1, problem.sizes[key]))
        probes[key][:, 0, first - reads[number].first] = gain[:, number]
    shocks = np.zeros((size, size))
    for weights in root.T(probes).values():
        shocks[:count, :count] += weights[:, 0] @ weights[:, 0].T
    state_root = small.covariance_root(solve_discrete_lyapunov(companion, shocks))
    return level + (rng.standard_normal((runs, size)) @ state_root.T).reshape(runs, -1, count)
