"""What a fit knows of its errors, carried over to new data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import DataError, ModelError
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import by_name, items_of, per_record
from xlsmodel.problem.uncertainties import Relative, describe
from xlsmodel.results.estimates import Estimates

# variable or equation number → its sigma, as ``fit`` takes it, or None if it is not known.
Sigmas = dict[Any, Any]


def carried(
    fit: Estimates, tables: Sequence[Table], sigma: Any, exact: Collection[str] = ()
) -> Sigmas:
    """``sigma``, else the column that the fit named, else the fit's own value if it has just one.

    Variables in ``exact`` do not take the fit's value.
    """
    spec, options = fit.task.spec, fit.task.options
    given = items_of(sigma, "sigma", '{"y": 0.1}')
    equations = {key: own for key, own in given if isinstance(key, Integral)}
    new = describe(spec, Options({k: v for k, v in given if k not in equations}, equations))
    if new.levels:
        raise ModelError("the sigma of new data must be known: xm.ESTIMATE is for fitting.")
    old = describe(spec, options)
    factor = 1.0 if old.absolute else np.sqrt(fit.uncertainty.variances[0, 0])
    sigmas: Sigmas = {}
    for name, fitted in (fit.sigma | fit.equation_sigma).items():
        key = name if isinstance(name, str) else error_key(name)
        is_relative = key in new.relative if key in new.sigma else isinstance(fitted, Relative)
        values = np.hstack([np.ravel(own) for own in records_of(fitted)])
        header, largest = old.sigma.get(key), np.fmax.reduce(values)
        own: Any = None
        if key in new.sigma or (largest and isinstance(header, str) and header in tables[0]):
            own = [
                np.asarray(factor * table.numbers(each, f"the sigma of {key}"))
                for each, table in zip(
                    per_record(new.sigma.get(key, header), len(tables)), tables, strict=True
                )
            ]
        elif name in exact:
            own = 0.0
        elif np.fmin.reduce(values) >= (1 - 1e-12) * largest:
            own = float(largest)
        sigmas[name] = Relative(own) if is_relative and own is not None else own
    return sigmas


def headers_for(fit: Estimates, table: Table) -> dict[str, Any]:
    """The fit's ``columns``, less those that the new table has under the variable's own name."""
    headers = by_name(fit.task.options.columns, fit.task.spec.variables, "columns", "variable")
    taken = set(map(str, headers.values()))
    return {n: own for n, own in headers.items() if own in table or n not in table or n in taken}


def records_of(fitted: Any) -> list[Any]:
    """A value of ``fit.sigma`` or ``fit.presumed``, as a list of its records."""
    own = fitted.cv if isinstance(fitted, Relative) else fitted
    return own if isinstance(own, list) else [own]


def require_known(sigmas: Sigmas, needed: Collection[Any]) -> None:
    for name in needed:
        if sigmas.get(name, 0.0) is None:
            what = name if isinstance(name, str) else f"equation {name}"
            raise DataError(
                f"the sigma of {what} varied from sample to sample in the fit, so it is not known "
                f"for the new data. Give it as sigma={{{name!r}: ...}}."
            )


def options_for(fit: Estimates, tables: Sequence[Table], sigmas: Sigmas) -> Options:
    """The fit's options for other tables, with these errors and any lasting correlations."""
    task, options = fit.task, fit.task.options
    known = {name: own for name, own in sigmas.items() if own is not None}
    numbers = {error_key(number): number for number in range(len(task.spec.equations))}
    correlation = {}
    for keys, given in describe(task.spec, options).correlation.items():
        pair = tuple(numbers.get(key, key) for key in keys)
        carries = given in tables[0] if isinstance(given, str) else np.isscalar(given)
        if carries and known.keys() >= {*pair}:
            correlation[pair] = given
    parts = task.pairing.parts
    return Options(
        {name: own for name, own in known.items() if isinstance(name, str)},
        {name: own for name, own in known.items() if not isinstance(name, str)},
        headers_for(fit, tables[0]),
        correlation,
        initial=options.initial,
        fixed={n: v for n, v in fit.params.items() if parts.get(n, (n,))[0] in task.problem.fixed},
        real=options.real,
    )
