"""Starts for a model with groups, from fits without them: of all the rows, and of each cell alone.

A cell is the rows that read the same entries of all the parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import sympy

from xlsmodel.errors import XLSError
from xlsmodel.estimation.identifiability import declared_names
from xlsmodel.estimation.inner.recursion import with_outputs
from xlsmodel.estimation.solve import solve
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.collapse import unseen
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.starts.rivals import rivals
from xlsmodel.estimation.task import Task
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.build import Built, parameter_values
from xlsmodel.problem.constraints import read_constraints
from xlsmodel.problem.counts import RAISE
from xlsmodel.problem.input.tables import Table, read_table
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem, uneven
from xlsmodel.problem.samples import Columns
from xlsmodel.symbolic.labelling import pooled
from xlsmodel.symbolic.spec import Spec, label_variable

Prepare = Callable[[Spec, Sequence[Table], Options], Task]
# parameter → its value for each label, or for each cell; or one for them all.
Values = dict[str, np.ndarray]
Numbers = Mapping[str, complex]

# So many cells are searched with all the parameters free, and so many of them offer a start.
_SAMPLED, _OFFERED = 12, 2
# A cell keeps at most so many rows, and at most so many times those of a typical one.
_MOST_ROWS, _MOST_TYPICAL = 500, 3
# A cell gets a search of its own if the common start leaves so many times the usual cost. All do,
# if that start has misled a sampled one.
_POOR = 2.0
# It then leaves the common start's branch only for a cost below this share.
_LOWER = 0.999
# With latent variables a whole search is slow, and the fit itself will make one.
_ROUGH = Newton(12, 1e-2)


def started(
    prepare: Prepare, spec: Spec, columns: Columns, options: Options, built: Built
) -> tuple[Problem, np.ndarray | None]:
    """With guesses for its inner parameters, and θs for each member, where they are needed."""
    problem, pairing, start = built
    kernel, inner = problem.kernel, pairing.split(dict.fromkeys(spec.groups.inner, 0.0))
    is_guessed = (inner.keys() & problem.gaps.keys()) <= problem.guesses.keys()
    # A pooled recursion would take the differences between its records for a long memory.
    is_plain = kernel.is_pseudo_linear and (spec.is_lagged or not spec.latent)
    if is_plain or (is_guessed and start.keys() >= {*kernel.free}) or _is_transformed(problem):
        return problem, None
    fixed, given = (pairing.join(each, spec.parameters) for each in (problem.fixed, start))
    options = options._replace(constraints=_pooled_bounds(spec, problem, options.constraints))
    offers: list[list[Values]] = []
    raised = columns.keys() & {*problem.noise.counted}
    columns = {**columns, **{name: [a + RAISE for a in columns[name]] for name in raised}}
    for member in range(problem.members):
        own = {name: [_of_member(a, member) for a in arrays] for name, arrays in columns.items()}
        found = GroupStarts(prepare, spec, own, options, fixed, given).offers()
        if not found:
            return problem, None
        offers.append([pairing.split(_by_entry(spec, values)) for values in found])
    most = max(map(len, offers))
    thetas = [
        [[each[k % len(each)].get(name, [0.0])[0] for name in kernel.free] for k in range(most)]
        for each in offers
    ]
    guesses = {name: [each[0][name] for each in offers] for name in inner}
    entries: Vector = {
        name: np.where(problem.gaps[name], guesses[name], problem.values[name])
        for name in (inner.keys() & problem.gaps.keys()) - problem.guesses.keys()
    }
    problem = problem.with_guesses(entries)
    return problem, np.array(thetas, float).reshape(problem.members, most, -1)


def _is_transformed(problem: Problem) -> bool:
    """Whether θ acts on an output, and the survey can solve for the entries of the groups.

    One label says too little of such a transformation, and the pooled rows mislead.
    """
    spec, kernel = problem.spec, problem.kernel
    if not spec.is_static or spec.latent or spec.doubt:
        return False
    entries = {*chain(*spec.groups.entries.values())}.intersection(kernel.free)
    is_linear = entries <= {kernel.free[k] for k in kernel.linear_parameters()}
    return is_linear and bool(with_outputs(problem).kernel.coupled & spec.outputs)


def _pooled_bounds(spec: Spec, problem: Problem, given: object) -> dict[str, tuple[float, float]]:
    """For each declared parameter, the simple bounds that hold for all its entries."""
    bounds = read_constraints(spec, given, None, problem.kernel.free, problem.fixed).bounds
    found = {}
    for name in (spec.groups.declared or spec).parameters:
        walls = [
            bounds.get(e, (-np.inf, np.inf))
            for e in spec.groups.entries.get(name, [name])[: len(bounds) + 1]
        ]
        found[name] = min(low for low, _ in walls), max(high for _, high in walls)
    return found


def _of_member(column: np.ndarray, member: int) -> np.ndarray:
    return np.squeeze(column[member % len(column)]) if column.ndim > 1 else column


def _by_entry(spec: Spec, values: Values) -> Values:
    """With a value for each label, under its own name unless it is inner."""
    found = dict(values)
    for name, entries in spec.groups.entries.items():
        found[name] = np.broadcast_to(values.get(name, 0.0), len(entries))
        if name not in spec.groups.inner:
            found |= zip(entries, found[name][:, None], strict=True)
    return found


class _Fits(NamedTuple):
    """The ``cost`` of one that failed is infinite."""

    values: Values
    cost: np.ndarray


class _Anchor(NamedTuple):
    """A fixed entry: the number of its label, and its value."""

    label: int
    value: float


class GroupStarts:
    """For one member. ``fixed`` and ``start`` have what the user gave for the shared parameters."""

    def __init__(
        self,
        prepare: Prepare,
        spec: Spec,
        columns: Columns,
        options: Options,
        fixed: Mapping[str, float],
        start: Mapping[str, float],
    ) -> None:
        self._prepare, self._spec, self._columns = prepare, spec, columns
        self._bounds: Mapping[str, tuple[float, float]] = options.constraints
        self._plain = pooled(spec)
        names = self._plain.parameters
        seen = {s.name for each in self._plain.equations for s in each.residual.free_symbols}
        # These only scale a noise term, and so have no part in the fits without it.
        self._idle = [name for name in names if name not in seen and name not in fixed]
        self._own = [name for name in spec.groups.entries if name in seen]
        self._start = {name: start[name] for name in names if name in start}
        held = parameter_values(spec, options.fixed, "fixed")
        self._given = {
            name: _Anchor(label, held[entry])
            for name in self._own
            for label, entry in enumerate(spec.groups.entries[name])
            if entry in held
        }
        # What the pooled rows leave open, as b in a*b, is held at the value of a fixed entry.
        self._anchors: dict[str, _Anchor] = {}
        self._options = Options(
            initial=options.initial,
            fixed={
                name: fixed.get(name, 0.0) for name in names if name in fixed or name not in seen
            },
            normalize=options.normalize,
            solver=_ROUGH if self._plain.latent else "auto",
            real=options.real,
        )

    def offers(self) -> list[Values]:
        """The best first, and none if even the pooled model cannot be fitted."""
        found: list[Values] = []
        with suppress(XLSError):  # the fit itself will say what is wrong
            records = zip(*(self._columns[name] for name in self._plain.measured), strict=True)
            tables = [read_table(dict(zip(self._plain.measured, r, strict=True))) for r in records]
            for table in tables:
                table.is_ordered = True
            task, run = self._solved(self._plain, tables, self._start)
            is_open = unseen(task.objective, run) if self._given else np.zeros(0, bool)
            if names := [name for name in declared_names(task, is_open) if name in self._given]:
                self._anchors = {name: self._given[name] for name in names}
                self._own = [name for name in self._own if name not in names]
                task, run = self._solved(self._plain, tables, self._start)
            found = [_values(task, phi[None]) for phi in (run.phi[0], *_twins(task, run))]
            has_cells = self._plain.is_static and not self._plain.latent
            if self._own and has_cells:
                found = [self._by_cell(found)]
            held = {name: np.array([anchor.value]) for name, anchor in self._anchors.items()}
            found = [each | held for each in found]
            for name in [*self._anchors] if has_cells else ():
                del self._anchors[name]
                found = [each | {name: self._by_label(name, each)} for each in found]
        guesses = (1.0, 0.0) if self._idle else (1.0,)  # for a factor, and for an exponent
        return [each | dict.fromkeys(self._idle, np.array([g])) for each in found for g in guesses]

    def _solved(self, spec: Spec, tables: Sequence[Table], start: Numbers) -> tuple[Task, Run]:
        held = self._options.fixed | {n: anchor.value for n, anchor in self._anchors.items()}
        fixed = {n: value for n, value in held.items() if n in spec.parameters}
        start = {n: value for n, value in start.items() if n in spec.parameters and n not in fixed}
        walls = [
            (sympy.Symbol(name) - wall) * side >= 0
            for name in spec.parameters
            for wall, side in zip(self._bounds[name], (1, -1), strict=True)
            if np.isfinite(wall) and name not in fixed
        ]
        options = self._options._replace(fixed=fixed, start=start, constraints=walls or None)
        return solve(self._prepare(spec, tables, options))

    def _fitted(self, spec: Spec, tables: Sequence[Table], start: Numbers) -> _Fits:
        task, run = self._solved(spec, tables, start)
        is_found = is_sound(run) & ~run.local.is_blind(task.objective.plan.count)
        return _Fits(_values(task, run.phi), np.where(is_found, run.local.cost, np.inf))

    def _by_cell(self, together: list[Values]) -> Values:
        rows, codes = self._cells(self._own)
        sampled = np.unique(np.linspace(0, len(rows) - 1, _SAMPLED).astype(int))
        offers = [{name: values[0] for name, values in each.items()} for each in together]
        offers += _most_typical(
            self._fitted(self._plain, self._stack(rows[sampled], {}), self._start)
        )
        offers = offers if offers[0].keys() - self._own else offers[:1]
        trials = [self._searched(rows[sampled], offer) for offer in offers]
        usual = np.array([np.median(trial.cost) for trial in trials])
        best = np.argmax(_LOWER * usual <= usual.min())
        near = self._fitted(*self._with_shared(rows, offers[best]), offers[best])
        is_misleading = (trials[best].cost < _LOWER * near.cost[sampled]).any()
        is_poor = ~(near.cost < _POOR * usual[best]) | is_misleading | (len(rows) <= _SAMPLED)
        if np.isfinite(usual[best]) and len(poor := np.flatnonzero(is_poor)):
            is_tried = len(rows) <= _SAMPLED
            far = trials[best] if is_tried else self._searched(rows[poor], offers[best])
            is_lower = far.cost < _LOWER * near.cost[poor]
            near.cost[poor[is_lower]] = far.cost[is_lower]
            for name, values in near.values.items():
                values[poor[is_lower]] = far.values[name][is_lower]
        found = {name: np.array([value]) for name, value in offers[best].items()}
        for name in self._own:
            found[name] = found[name].repeat(len(self._spec.groups.entries[name]))
            is_found = np.isfinite(near.cost)
            found[name][codes[self._spec.groups.of[name]][is_found]] = near.values[name][is_found]
        return found

    def _by_label(self, name: str, offer: Values) -> np.ndarray:
        """The entries of one parameter, with all the others as offered."""
        (rows, codes), groups = self._cells([name]), self._spec.groups
        others = {
            n: v[self._whole(label_variable(groups.of[n]))[rows].astype(int)]
            if len(v) > 1
            else v[0]
            for n, v in offer.items()
            if n != name
        }
        spec, start = pooled(self._spec, frozenset(others)), {name: offer[name][0]}
        fits = self._fitted(spec, self._stack(rows, others), start)
        found, is_found = offer[name].repeat(len(groups.entries[name])), np.isfinite(fits.cost)
        found = found.astype(fits.values[name].dtype)
        found[codes[groups.of[name]][is_found]] = fits.values[name][is_found]
        return found

    def _searched(self, rows: np.ndarray, offer: Numbers) -> _Fits:
        return self._fitted(*self._with_shared(rows, offer), {})

    def _with_shared(self, rows: np.ndarray, offer: Numbers) -> tuple[Spec, list[Table]]:
        shared = {name: value for name, value in offer.items() if name not in self._own}
        return pooled(self._spec, frozenset(shared)), self._stack(rows, shared)

    def _stack(self, rows: np.ndarray, scalars: Numbers) -> list[Table]:
        columns = {name: self._whole(name)[rows] for name in self._plain.measured} | {**scalars}
        return [Table([(name, name) for name in columns], columns.__getitem__, batched=True)]

    def _whole(self, name: str) -> np.ndarray:
        """A column with its records end to end."""
        records = zip(*self._columns.values(), strict=True)
        sizes = [max(each.size for each in record) for record in records]
        return np.concatenate([*map(np.broadcast_to, self._columns[name], sizes)])

    def _cells(self, names: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The complete rows of each, thinned or repeated to one length; and its labels' numbers."""
        groupings = sorted({self._spec.groups.of[name] for name in names})
        complete = np.flatnonzero(np.all([np.isfinite(self._whole(n)) for n in self._columns], 0))
        for name, anchor in self._anchors.items():  # it is true only in the rows of its label
            if (by := self._spec.groups.of[name]) not in groupings:
                is_own = self._whole(label_variable(by))[complete] == anchor.label
                complete = complete[is_own] if is_own.any() else complete
        codes = [self._whole(label_variable(by))[complete].astype(int) for by in groupings]
        keys = np.ravel_multi_index(codes, [each.max(initial=0) + 1 for each in codes])
        order = np.argsort(keys, kind="stable")
        _, firsts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
        length = int(min(sizes.max(), _MOST_TYPICAL * np.median(sizes), _MOST_ROWS))
        length = max(length, 2)  # one parameter needs a spare row
        shares = uneven(length**2, length)  # even steps would give a wave its aliases
        shares = np.where(sizes[:, None] > length, shares, np.arange(length) * length)
        rows = complete[order[firsts[:, None] + shares * sizes[:, None] // length**2]]
        return rows, {by: c[order[firsts]] for by, c in zip(groupings, codes, strict=True)}


def _values(task: Task, phi: np.ndarray) -> Values:
    parts = dict(zip(task.objective.problem.kernel.free, phi.T, strict=False))
    return task.pairing.join(parts, task.spec.parameters)


def _twins(task: Task, run: Run) -> list[np.ndarray]:
    """Other θ that fit the pooled rows as well, as when two rates change places, unlike groups."""
    if task.objective.problem.kernel.linear_in_parameters:
        return []
    theta = run.phi[0, : task.objective.plan.count]
    others = (
        each for each in rivals(task.objective, run.phi) if not np.allclose(each, theta, 0.01)
    )
    return [*islice(others, _OFFERED)]


def _most_typical(fits: _Fits) -> list[dict[str, complex]]:
    """Whole fits, since a median of each parameter could mix two branches."""
    if not len(found := np.flatnonzero(np.isfinite(fits.cost))):
        return []
    ranks = np.argsort(np.argsort([np.real(values[found]) for values in fits.values.values()]))
    order = found[np.argsort(np.abs(ranks - ranks.mean()).sum(0), kind="stable")]
    return [{name: values[k] for name, values in fits.values.items()} for k in order[:_OFFERED]]
