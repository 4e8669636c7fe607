"""The rows of a problem that a criterion uses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from xlsmodel.estimation.criteria import Criterion
from xlsmodel.estimation.terms.diffuse import in_use
from xlsmodel.problem.counts import with_proper_starts
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import Spec


def rows_for(problem: Problem, spared: frozenset[str], criterion: Criterion) -> Problem:
    """Those that inform the parameters and would not bias them. See ``informative``."""
    used = in_use(problem, spared, criterion.is_likelihood)
    if criterion.is_likelihood:
        used = with_proper_starts(used)
    is_corrected = criterion.terms or not criterion.is_literal
    is_exposed = used.spec.inputs & used.gaps.keys() and not used.spec.doubt
    if is_corrected and is_exposed and (used.noise.counted or _has_tied_errors(used)):
        return _without_readers(used)
    return used


def _present_reads(spec: Spec) -> Iterator[tuple[int, int, int]]:
    """Each equation that reads another's output at its own time, its slot, and that other."""
    makers = {e.output.variable: n for n, e in enumerate(spec.equations) if e.output}
    for number, equation in enumerate(spec.equations):
        for place, slot in enumerate(equation.slots):
            is_present = equation.output and slot.offset == equation.output.offset
            if is_present and makers.get(slot.variable, number) != number:
                yield number, place, makers[slot.variable]


def _has_tied_errors(problem: Problem) -> bool:
    """Whether an output that one equation reads may hold that equation's own error."""
    if len(problem.equations) == 1 or problem.spec.doubt or problem.spec.is_free_form:
        return False
    sources = [piece.column for piece in problem.noise.root.rows_in(problem.layout.errors).pieces]
    order = TopologicalSorter[int]()
    for reader, _, maker in _present_reads(problem.spec):
        order.add(reader, maker)
    try:
        order.prepare()
    except CycleError:
        return True
    return bool(problem.noise.links) or len({*sources}) < len(sources)


def _without_readers(problem: Problem) -> Problem:
    """Less the rows that read the output of a lost row, without which their bias stays."""
    masked, layout = dict(problem.masked), problem.layout
    for reader, slot, maker in [*_present_reads(problem.spec)] * len(problem.equations):
        if maker in masked:
            name, generated = layout.output_reads[maker]
            is_lost = np.zeros((len(masked[maker]), problem.sizes[name]), bool)
            is_lost[:, generated] = masked[maker]
            reached = is_lost[:, layout.rows[reader].reads[slot]]
            masked[reader] = masked.get(reader, False) | reached
    problem = replace(problem, masked=masked)
    read = problem.entries_read()
    return problem.without_rows_of(
        {name: gaps & ~read[name] for name, gaps in problem.gaps.items()}
    )
