"""How the parameters of groups are estimated: as entries of θ, or along with the true values.

Entries of θ go with everything, at a cost that grows as the cube of their number. Those of many
labels are therefore *inner*: random effects with no prior, which the inner solve eliminates.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.estimation.terms.prior import by_entry
from xlsmodel.linalg.vectors import summed_by
from xlsmodel.problem.build import parameter_values
from xlsmodel.problem.input.groups import group_headers, labels_in
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import Columns, given_headers, is_stationary
from xlsmodel.problem.stationary import refusal
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.kernel import Roles, build_kernel
from xlsmodel.symbolic.labelling import Labels, labelled
from xlsmodel.symbolic.names import base_of
from xlsmodel.symbolic.spec import Spec, label_variable

# The entries of groups that θ takes as a matter of course, and at most.
FEW_ENTRIES, MOST_ENTRIES = 40, 300
# An entry for each of more records than this biases a recursion, which only inner ones allow for.
_FEW_RECORDS = 4
_ON_OUTPUTS = 'multiplies an output or a noise term, and only criterion="xls" ignores that bias'


def with_more_labels(spec: Spec, tables: Sequence[Table], columns: object) -> Spec:
    """A fit's model for new tables. A group that has noise terms alone may have new labels."""
    groups = spec.groups
    if not groups.declared:
        return spec
    closed, labels = {groups.of[name] for name in groups.entries}, []
    given = given_headers([spec], columns)
    for by in groups.groupings:
        headers = group_headers(by, given)
        is_open = by not in closed and all(each in tables[0] for each in headers)
        known = {**groups.labels[by], **dict(labels_in(tables, headers) if is_open else ())}
        labels.append((by, tuple(known.items())))
    return labelled(groups.declared, tuple(labels), groups.inner)


def read_group_labels(spec: Spec, tables: Sequence[Table], columns: object) -> Labels:
    headers = given_headers([spec], columns)
    return tuple(
        (by, labels_in(tables, group_headers(by, headers))) for by in spec.groups.groupings
    )


def with_labels(spec: Spec, tables: Sequence[Table], options: Options) -> Spec:
    """The model for the labels of these tables, unless it has some already."""
    if not spec.groups.groupings or spec.groups.labels:
        return spec
    labels = read_group_labels(spec, tables, options.columns)
    counts, by = {grouping: len(each) for grouping, each in labels}, spec.groups.of
    sizes = {name: counts[by[name]] for name in spec.parameters if name in by}
    inner, reasons = set[str](), []
    panels = [n for n in sizes if spec.is_lagged and min(sizes[n], len(tables)) > _FEW_RECORDS]
    if panels:  # labels that change along a record, as years do, bias nothing
        first = dict(read_group_labels(spec, tables[:1], options.columns))
        panels = [name for name in panels if len(first[by[name]]) == 1]
    for grouping in sorted(counts, key=counts.__getitem__, reverse=True):
        left = sum(size for name, size in sizes.items() if name not in inner)
        if left > FEW_ENTRIES or grouping in map(by.get, panels):
            against = {n: _against_inner(spec, n, options) for n in sizes if by[n] == grouping}
            reasons += [f"{n}[{grouping}] {reason}" for n, reason in against.items() if reason]
            # No number of labels tells more of a recursion that is each label's own.
            if not (spec.is_lagged and _ON_OUTPUTS in against.values()):
                inner |= {name for name, reason in against.items() if not reason}
    is_default = options.criterion == "auto" and is_stationary(options.initial)
    if is_default and (names := [n for n in panels if n not in inner]):
        raise refusal(
            f"would be biased by an entry of {names[0]} for each of so many records",
            'Leave initial out, or pass criterion="ml" if the records are long.',
        )
    if (total := sum(size for name, size in sizes.items() if name not in inner)) > MOST_ENTRIES:
        raise ModelError(
            f"{reasons[0]}, which limits the groups to {MOST_ENTRIES} such entries, and these have "
            f"{total:,}. Leave that out, or fit each group alone with fit_many(by=...)."
        )
    return labelled(spec, labels, frozenset(inner))


def _against_inner(spec: Spec, name: str, options: Options) -> str | None:
    """What would go wrong were this parameter eliminated."""
    for argument in ("constraints", "penalty", "prior", "normalize"):
        if _may_name(spec, getattr(options, argument), base_of(name)):
            return f"is in {argument}="
    solver = getattr(options.solver, "name", options.solver)
    if options.criterion not in ("auto", "ls", "xls", "stls") or solver not in ("auto", "newton"):
        return "is fitted by another criterion or solver than the default"
    has_limits = options.below is not None or options.above is not None
    if has_limits or options.weights is not None:
        return "is fitted with limits or weights"
    if is_stationary(options.initial) and not _only_adds(spec, name):
        return "is part of a stationary law"
    if options.criterion == "auto" and _acts_on_outputs(spec, name):
        return _ON_OUTPUTS
    return None


def _only_adds(spec: Spec, name: str) -> bool:
    """Whether it is a plain coefficient outside the recursion. Eliminating that gives REML."""
    kernel = build_kernel(spec, Roles(frozenset()))
    column = kernel.free.index(name)
    is_curved = any(
        column in (b.columns[k], b.columns[j])
        for b in kernel.bindings
        for k, j in b.template.parameter_hessian
    )
    drives = (
        column in b.columns
        for e, b in zip(spec.equations, kernel.bindings, strict=True)
        if e.output and e.output.variable in spec.recursive
    )
    return not (is_curved or any(drives))


def _may_name(spec: Spec, given: object, base: str) -> bool:
    if given is None or callable(given):
        return given is not None
    parts = [*given] if isinstance(given, list | tuple | Mapping) else [given]
    text = " ".join(map(str, parts))
    names = [base, *map(base_of, spec.glossary.definitions)]
    return any(map(callable, parts)) or any(re.search(rf"\b{re.escape(n)}\b", text) for n in names)


def _acts_on_outputs(spec: Spec, name: str) -> bool:
    kernel = build_kernel(spec, Roles(spec.outputs | spec.latent))
    column = kernel.free.index(name)
    return any(b.columns[k] == column for b in kernel.bindings for _, k in b.template.mixed)


def require_one_series(spec: Spec, tables: Sequence[Table], columns: Columns) -> None:
    """Many labels that each take one stretch of a table are most likely separate series."""
    if not spec.is_lagged or len(tables) > 1 or tables[0].is_ordered:
        return
    for grouping, labels in spec.groups.labels.items():
        stretches = 1 + np.count_nonzero(np.diff(columns[label_variable(grouping)][0]))
        if stretches == len(labels) > _FEW_RECORDS:
            raise DataError(
                f"each label of {grouping} has one stretch of rows, and the lags would reach from "
                f"each into the next. Pass by={grouping.split(', ')[0]!r} if they are separate "
                "series, or time=False if they are one."
            )


def require_rows_in_groups(
    spec: Spec, pairing: Pairing, problem: Problem, options: Options
) -> None:
    """Each label needs a row for each of its parameters that is neither fixed nor has a prior."""
    groups, layout = spec.groups, problem.layout
    priors = {key: 0.0 for key, _ in by_entry(spec, options.prior)}
    given = {
        *parameter_values(spec, options.fixed, "fixed"),
        *parameter_values(spec, priors, "prior"),
    }
    for grouping, labels in groups.labels.items():
        names = [name for name in groups.entries if groups.of[name] == grouping]
        needed, rows = np.zeros(len(labels)), np.zeros((1, len(labels)))
        for entries in (groups.entries[name] for name in names):
            is_open = ~np.isin(entries, [*given]) if given else 1
            needed += is_open * len(pairing.of(entries[0]))
        variable = label_variable(grouping)
        for number, reads in enumerate(layout.reads):
            for read in [read for name, read in reads if name == variable][-1:]:
                codes = np.broadcast_to(problem.values[variable][0, read], problem.sizes[number])
                live = 1.0 * ~problem.masked.get(number, np.zeros((1, 1), bool))
                rows = rows + summed_by(codes.astype(np.intp), live, len(labels))
        for k in np.flatnonzero(rows.max(0) < needed):
            raise DataError(
                f"there are too few rows for {grouping} {[*labels][k]!r}: {rows[:, k].max():.0f} "
                f"complete enough to use, for its {listed(names)}. Drop that label, fix its "
                "parameters, or share them."
            )
