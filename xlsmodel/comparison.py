"""Rank models by how well they explain the same rows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import DataError, ModelError, XLSError, listed
from xlsmodel.estimation.inner.recursion import diffuse_samples
from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.task import Task
from xlsmodel.model import Model
from xlsmodel.problem.diffuse import initial_entries
from xlsmodel.problem.input.records import read_records
from xlsmodel.problem.input.tables import read_tables
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit, fitted, read_options
from xlsmodel.results.named import Named, Value
from xlsmodel.results.reports.report import aligned, captioned
from xlsmodel.symbolic.names import names_of, split_name
from xlsmodel.symbolic.spec import Spec

if TYPE_CHECKING:
    from xlsmodel.arguments import Data, Headers, Sigma, Sigmas, Time

__all__ = ["Comparison", "compare"]

_RANKINGS = ("aic", "bic")
_KEYED = (
    "sigma",
    "equation_sigma",
    "below",
    "above",
    "columns",
    "correlation",
    "covariance",
    "initial",
    "start",
    "fixed",
    "prior",
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models in the order of their rank, under their names or their positions in the list.

    Attributes
    ----------
    fits, aic, bic, unknowns
        name → its fit to the shared rows, its two criteria, and how many numbers it estimates.
    by
        ``"aic"`` or ``"bic"``, whichever decides the order.
    measure
        What stands for the misfit in both: ``"-2 log-likelihood"``, ``"cost"`` or
        ``"rows * log(cost)"``.
    rows
        The number of independent rows that all the models explain.
    """

    fits: Named[Fit]
    aic: Named[float]
    bic: Named[float]
    unknowns: Named[int]
    by: str
    measure: str
    rows: int

    @property
    def best(self) -> Hashable:
        """The name or position of the first model."""
        return next(iter(self.fits))

    @property
    def _title(self) -> str:
        return f"Ranked by {self.by.upper()}, from {self.measure} on {self.rows} shared rows"

    def _table(self) -> list[tuple[str, ...]]:
        scores = getattr(self, self.by)
        cells: list[tuple[str, ...]] = [("model", "unknowns", "AIC", "BIC", f"d{self.by.upper()}")]
        for name in self.fits:
            numbers = self.aic[name], self.bic[name], scores[name] - scores[self.best]
            cells.append((str(name), str(self.unknowns[name]), *(f"{n:.2f}" for n in numbers)))
        return cells

    def __repr__(self) -> str:
        return "\n".join([self._title, *aligned(self._table())])

    def _repr_html_(self) -> str:
        return captioned(self._title, self._table())


@quietly
def compare(
    models: Sequence[Model] | Mapping[Any, Model],
    data: Data,
    sigma: Sigmas | None = None,
    equation_sigma: Sigma | Sigmas | None = None,
    *,
    rank: str | None = None,
    time: Time | None = None,
    by: Headers | None = None,
    **options: Any,
) -> Comparison:
    """Fit several models to the rows that all of them can use, and rank them.

    Parameters
    ----------
    models
        A list of models, or a mapping from names to models. They must have the same outputs.
    data, sigma, equation_sigma, time, by, **options
        As in ``Model.fit``. A key that only some of the models know applies to those alone.
    rank
        ``"bic"``, the default, which tends to the true model if it is among them, or ``"aic"``,
        which aims at the best prediction and leans to larger ones. Where ``rank`` is not given,
        ``by="aic"`` and ``by="bic"`` mean the same.

    Examples
    --------
    >>> line, flat = Model("y = a + b*x", parameters="a b"), Model("y = a", parameters="a")
    >>> data = {"x": [0, 1, 2, 3], "y": [1.1, 2.9, 5.2, 6.9]}
    >>> compare({"flat": flat, "line": line}, data, sigma={"y": 0.2}).best
    'line'
    """
    named = dict(enumerate(models)) if isinstance(models, list | tuple) else models
    if not (
        isinstance(named, Mapping) and named and all(isinstance(m, Model) for m in named.values())
    ):
        raise ModelError("models must be a list of xm.Model, or a mapping from names to them.")
    if rank is None and by is not None:
        names, first = by if isinstance(by, list | tuple) else [by], read_tables(data)[0][0]
        if isinstance(by, str) and by in _RANKINGS:
            rank, by = by, None
        elif not all(name in first for name in names):
            raise ModelError(f'by is "aic" or "bic", or the name of a column, not {by!r}.')
    rank = "bic" if rank is None else rank
    if str(rank) not in _RANKINGS:
        raise ModelError(f'rank is "aic" or "bic", not {rank!r}.')
    given, strict = read_options(options | {"sigma": sigma, "equation_sigma": equation_sigma})
    specs = [model.spec for model in named.values()]
    # One name may stand for other numbers in another model, which must then read for itself.
    is_shared = not any(spec.has_aliases for spec in specs)
    shared = read_records(specs, data, given, time, by) if is_shared else None
    tasks: dict[Hashable, Task] = {}
    fits: dict[Hashable, Fit] = {}
    try:
        for name, model in named.items():
            spec = model.spec
            tables, read, is_list, reading = shared or read_records(
                [spec, *specs], data, _applicable(given, spec, specs), time, by
            )
            tasks[name] = prepare(spec, tables, _applicable(read, spec, specs))
        unshared = _unshared([task.problem for task in tasks.values()])
        for name, task in tasks.items():
            tasks[name] = _without(task, unshared)
            fits[name] = fitted(tasks[name], is_list, strict, reading)
    except XLSError as error:
        error.args = (f"model {name!r}: {error}",)
        raise
    rows = _require_comparable(fits)
    measure, misfits = _misfits(fits, tasks, rows)
    unknowns = {name: fit.uncertainty.estimated for name, fit in fits.items()}
    aic, bic = ({n: misfits[n] + price * unknowns[n] for n in fits} for price in (2, np.log(rows)))
    order = sorted(fits, key=(aic if rank == "aic" else bic).__getitem__)

    def ranked(values: Mapping[Hashable, Value]) -> Named[Value]:
        return Named({name: values[name] for name in order})

    return Comparison(ranked(fits), ranked(aic), ranked(bic), ranked(unknowns), rank, measure, rows)


def _applicable(options: Options, spec: Spec, specs: Sequence[Spec]) -> Options:
    """The options, less what belongs to other models. Names that none knows stay, to be refused."""

    def vocabulary(model: Spec) -> set[str | int]:
        names = (*model.variables, *model.parameters, *model.equation_numbers)
        return {*names, *(split_name(name)[0] for name in names), *range(len(model.equations))}

    every = set().union(*map(vocabulary, specs))
    foreign = every - vocabulary(spec)

    def kept(key: object) -> tuple[tuple[object, ...], bool]:
        parts = key if isinstance(key, tuple) else (key,)
        names = [
            n
            for part in parts
            for n in (
                [part]
                if isinstance(part, Integral) or (isinstance(part, str) and part in every)
                else names_of(part)
            )
        ]
        return tuple(name for name in names if name not in foreign), foreign.isdisjoint(names)

    changed: dict[str, Any] = {}
    for argument in _KEYED:
        if isinstance(mapping := getattr(options, argument), Mapping):
            entries = {}
            for key, value in mapping.items():
                names, is_whole = kept(key)
                if is_whole or (names and argument in ("sigma", "equation_sigma")):
                    entries[key if is_whole else names] = value
            changed[argument] = entries or None
    for argument in ("normalize", "real"):
        changed[argument] = kept(getattr(options, argument))[0] or None
    return options._replace(**changed)


def _row_samples(problem: Problem) -> dict[int, np.ndarray]:
    """The sample that each row explains, counted through all records.

    An equation that reads latent variables alone explains none, and is left out.
    """
    layout, spec, found = problem.layout, problem.spec, {}
    if layout.series:
        samples = np.cumsum(layout.measured(layout.series[0])) - 1
        for number, (equation, rows) in enumerate(zip(spec.equations, layout.rows, strict=True)):
            if any(
                s.variable in layout.series and s.variable in spec.measured for s in equation.slots
            ):
                found[number] = samples[len(samples) - rows.size :]
    return found


def _spent_on_states(problem: Problem) -> int:
    """The first samples of a record, which have rows but only determine the latent variables."""
    spec, layout = problem.spec, problem.layout
    states = spec.latent & spec.outputs & {*layout.series}
    if spec.doubt or not states:
        return 0
    initial, first = initial_entries(problem, problem.entries_read()), layout.spans(min(states))[0]
    count = sum(int(initial[name][0, first].sum()) for name in states)
    return count // max(len(spec.sensors), 1)


def _unshared(problems: Sequence[Problem]) -> np.ndarray | None:
    """The samples that some model cannot explain: those with gaps, or those that start its lags."""
    if any(p.spec.is_free_form or p.origins or not p.layout.series for p in problems):
        return None
    lengths = problems[0].layout.samples
    if any(problem.layout.samples != lengths for problem in problems):
        return None
    gaps, lost = np.zeros(sum(lengths), bool), 0
    for problem in problems:
        layout = problem.layout
        for name in layout.series:
            if name in problem.gaps and name in problem.spec.measured:
                gaps |= problem.gaps[name][0, layout.measured(name)]
        sizes = [layout.rows[number].size + layout.padding for number in _row_samples(problem)]
        if sizes:
            lost = max(lost, problem.length - min(sizes) + _spent_on_states(problem))
    if not any(problem.spec.is_lagged for problem in problems):
        return gaps
    # A recursion bridges its gaps, once it has had enough complete samples to start from.
    unshared = np.zeros_like(gaps)
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        missing = np.r_[0, np.cumsum(gaps[end - length : end])]
        starts = np.flatnonzero(missing[lost:] == missing[: max(length + 1 - lost, 0)])
        unshared[end - length :][: starts[0] + lost if len(starts) else length] = True
    return unshared


def _without(task: Task, unshared: np.ndarray | None) -> Task:
    """The same fit, less the rows for these samples and the gaps that only they read."""
    if unshared is None or not unshared.any():
        return task
    problem = task.problem
    masked = dict(problem.masked)
    if spent := _spent_on_states(problem):
        unshared = unshared & np.roll(unshared, -spent)
    for number, samples in _row_samples(problem).items():
        if unshared[samples].any():
            masked[number] = masked.get(number, False) | unshared[None, samples]
    problem = replace(problem, masked=masked)
    read = problem.entries_read()
    problem = problem.without_rows_of({n: gaps & ~read[n] for n, gaps in problem.gaps.items()})
    if problem.surplus[0] < len(problem.kernel.free) + len(problem.noise.levels):
        raise DataError(
            "the rows that all the models share are too few for it. For lagged models they begin "
            "after the first stretch without gaps that is as long as the longest lag."
        )
    return task.on(problem)


def _require_comparable(fits: Mapping[Hashable, Fit]) -> int:
    """The number of rows, which must be the same for all."""
    specs = {name: fit.task.spec for name, fit in fits.items() if not fit.task.spec.doubt}
    outputs = {name: listed(sorted(spec.sensors)) for name, spec in specs.items()}
    rows = {name: int(fit.uncertainty.observations[0]) for name, fit in fits.items()}
    for found, fault in (
        (outputs, "different variables ({}). Write each with the same outputs."),
        (
            rows,
            "different numbers of rows ({}). That comes of gaps in the inputs, or of latent states "
            "that several outputs share. Give initial= for those, or compare fit.score() instead.",
        ),
    ):
        if len({*found.values()}) > 1:
            each = "; ".join(f"{name!r}: {value}" for name, value in found.items())
            raise ModelError(f"the models cannot be compared, as they explain {fault.format(each)}")
    return rows[next(iter(rows))]


def _misfits(
    fits: Mapping[Hashable, Fit], tasks: Mapping[Hashable, Task], rows: int
) -> tuple[str, dict[Hashable, float]]:
    if all(fit.loglike is not None for fit in fits.values()):
        return "-2 log-likelihood", {name: _deviance(fit) for name, fit in fits.items()}
    objectives = [task.objective for task in tasks.values()]
    # The cost is a fair measure only where every fit minimises it, with the same weights.
    if all(each.plan.is_plain and not each.constraints.need_cvxpy for each in objectives):
        # Where a review moved an estimate away from the least cost, that is found again.
        fits = {
            name: fit
            if fit.task.objective.plan.is_plain
            else fitted(replace(tasks[name], reviews=()))
            for name, fit in fits.items()
        }
        noises = [objective.problem.noise for objective in objectives]
        if not any(noise.levels for noise in noises):
            return "cost", {name: fit.cost for name, fit in fits.items()}
        if all(noise.has_one_scale for noise in noises):
            return "rows * log(cost)", {n: rows * np.log(f.cost / rows) for n, f in fits.items()}
    raise ModelError(
        "these fits have no likelihood and do not minimise one common cost, so no criterion ranks "
        'them fairly. Give every sigma, with criterion="xls" for a lagged model; or fit each to '
        "one part of the data, and compare fit.score() on the rest."
    )


def _deviance(fit: Fit) -> float:
    """−2 log-likelihood, less its log 2π for each diffuse first sample, which is not shared."""
    diffuse = diffuse_samples(fit.task.objective.problem)
    assert fit.loglike is not None
    return float(-2 * fit.loglike - diffuse * np.log(2 * np.pi))
