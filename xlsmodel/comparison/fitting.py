"""Fit several models to the same rows, and measure how well each explains them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.comparison.ranking import Comparison
from xlsmodel.comparison.rows import require_comparable, unshared_samples, without
from xlsmodel.errors import ModelError, XLSError
from xlsmodel.estimation.criteria import likelihood
from xlsmodel.estimation.inner.recursion import diffuse_samples
from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.task import Task
from xlsmodel.model import Model
from xlsmodel.problem.input.records import Records, read_records
from xlsmodel.problem.input.tables import read_tables
from xlsmodel.problem.options import Options
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit, fitted, read_options
from xlsmodel.results.named import Named, Value
from xlsmodel.results.reports.words import has_noisy_inputs
from xlsmodel.symbolic.names import names_of, split_name
from xlsmodel.symbolic.spec import Spec

if TYPE_CHECKING:
    from xlsmodel.arguments import Data, Headers, Sigma, Sigmas, Time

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

    Where one is a special case of another, the result also has an F or likelihood-ratio test.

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
    from xlsmodel.continuous.result import fit_continuous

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
            records = Records(tables, _applicable(read, spec, specs), is_list, reading)
            if spec.dynamics:  # which use every reading
                fits[name] = fit_continuous(spec, records, strict)
            tasks[name] = (
                fits[name].task if spec.dynamics else prepare(spec, tables, records.options)
            )
        unshared = None if fits else unshared_samples([task.problem for task in tasks.values()])
        for name in [name for name in tasks if name not in fits]:
            tasks[name] = without(tasks[name], unshared)
            fits[name] = _at_its_peak(fitted(tasks[name], is_list, strict, reading, tables), strict)
    except XLSError as error:
        error.args = (f"model {name!r}: {error}",)
        raise
    fits = {name: fits[name] for name in named}
    rows = require_comparable(fits)
    measure, misfits, costs = _misfits(fits, tasks, rows)
    unknowns = {name: fit.uncertainty.estimated for name, fit in fits.items()}
    aic, bic = ({n: misfits[n] + price * unknowns[n] for n in fits} for price in (2, np.log(rows)))
    order = sorted(fits, key=(aic if rank == "aic" else bic).__getitem__)

    def ranked(values: Mapping[Hashable, Value]) -> Named[Value]:
        return Named({name: values[name] for name in order})

    return Comparison(
        ranked(fits), ranked(aic), ranked(bic), ranked(unknowns), rank, measure, rows, Named(costs)
    )


def _at_its_peak(fit: Fit, strict: bool) -> Fit:
    """Levels by REML miss the greatest likelihood, and by more where there are more parameters."""
    task, problem = fit.task, fit.task.objective.problem
    is_free = task.options.criterion == "auto" and not task.spec.groups.inner
    if not (is_free and task.spec.noise and task.objective.plan.is_reml and fit.loglike):
        return fit
    better = fitted(
        replace(task.by(likelihood(problem)), reviews=()), fit.listed, strict, fit.reading
    )
    return replace(better, tables=fit.tables)


def _applicable(options: Options, spec: Spec, specs: Sequence[Spec]) -> Options:
    """The options, less what belongs to other models. Names that none knows stay, to be refused."""

    def vocabulary(model: Spec) -> set[str | int]:
        names = (
            *model.variables,
            *model.parameters,
            *model.equation_numbers,
            *model.groups.columns,
        )
        return {*names, *(split_name(name)[0] for name in names), *model.written}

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
    if not spec.is_lagged and any(other.is_lagged for other in specs):
        changed["initial"] = None
    if not spec.dynamics and any(other.dynamics for other in specs):
        changed["initial"] = changed["hold"] = None
    return options._replace(**changed)


def _misfits(
    fits: Mapping[Hashable, Fit], tasks: Mapping[Hashable, Task], rows: int
) -> tuple[str, dict[Hashable, float], dict[Hashable, float]]:
    """The measure and each model's misfit by it; and the costs that an F test can compare."""
    objectives = [task.objective for task in tasks.values()]
    if all(fit.loglike is not None for fit in fits.values()):
        costs = {name: fit.cost for name, fit in fits.items() if _is_regression(fit)}
        return "-2 log-likelihood", {name: _deviance(fit) for name, fit in fits.items()}, costs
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
        costs = {name: fit.cost for name, fit in fits.items()}
        if not any(noise.levels for noise in noises):
            return "cost", costs, {}
        if all(noise.has_one_scale for noise in noises):
            return "rows * log(cost)", {n: rows * np.log(c / rows) for n, c in costs.items()}, costs
    raise ModelError(
        "these fits have no likelihood and do not minimise one common cost, so no criterion ranks "
        'them fairly. Give every sigma, with criterion="xls" for a lagged model; or fit each to '
        "one part of the data, and compare fit.score() on the rest."
    )


def _is_regression(fit: Fit) -> bool:
    plan = fit.task.objective.plan
    return plan.is_plain and plan.has_scale and not (fit.task.spec.noise or has_noisy_inputs(fit))


def _deviance(fit: Fit) -> float:
    """−2 log-likelihood, less its log 2π for each diffuse first sample, which is not shared."""
    diffuse = 0 if fit.uncertainty.first_states else diffuse_samples(fit.task.objective.problem)
    assert fit.loglike is not None
    return float(-2 * fit.loglike - diffuse * np.log(2 * np.pi))
