"""What a simulated record starts from: the values that are given, and those before it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import Columns, held_before, place
from xlsmodel.problem.steady import SteadyState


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
            arrays = kept[name][:1] if name in layout.spec.by_label else padded
            given = place(layout, name, arrays, f"truth[{name!r}]")
            is_kept = ~np.isnan(given) & layout.measured(name)
            values[name], gaps[name] = np.where(is_kept, given, values[name]), gaps[name] & ~is_kept
            masked[number] = masked.get(number, False) | is_kept[:, read]
    return replace(problem, values=values, gaps=gaps, masked=masked)


def with_initial_state(
    problem: Problem, initial: Collection[str], rng: np.random.Generator, runs: int, needs_law: bool
) -> Vector:
    """The values, with samples before each record for the variables that are not in ``initial``.

    Inputs have always had their first value. Outputs come from the steady state that this gives,
    or are zero for a linear recursion that has none, unless it ``needs_law``.
    """
    layout, spec = problem.layout, problem.spec
    entries, wanted = {name: values.copy() for name, values in problem.values.items()}, []
    for name in sorted(layout.preceded.intersection(layout.series).difference(initial)):
        if name not in spec.outputs:
            entries[name] = held_before(layout, entries[name])
        elif any(
            problem.gaps[name][0, span][: spec.depths[name]].any() for span in layout.spans(name)
        ):
            wanted.append(name)
    if not wanted:
        return entries
    law = SteadyState(problem, np.zeros((max(map(len, entries.values())), 0)), entries)
    outputs, depth = law.transition.outputs, law.transition.depth
    started = entries | {name: entries[name].repeat(runs, 0) for name in wanted}
    for record, first in enumerate(law.starts):
        if law.is_stable[:, record].all():
            # A group's noise gives each run a law of its own.
            roots = np.array([small.covariance_root(r @ r.T) for r in law.root[:, record]])
            drawn = small.apply(roots, rng.standard_normal((runs, roots.shape[-1])))
            drawn = drawn.reshape(runs, depth, -1)
            for name in wanted:
                state = (law.level[:, record, None] + drawn)[:, ::-1, outputs.index(name)]
                started[name][:, first - depth : first] = state
        elif needs_law or not law.transition.problem.kernel.linear_in_data:
            raise DataError(
                "this recursion has no stable steady state to start from. Give the samples "
                f"before the record with initial={{{wanted[0]!r}: values}}."
            )
    return started
