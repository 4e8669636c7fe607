"""The errors of new data, from what a fit knows of its own."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import TypeAlias

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key, error_key
from xlsmodel.errors import DataError, ModelError
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import given_headers, items_of, per_record
from xlsmodel.problem.uncertainties import Poisson, Relative, describe
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.samples import Source, as_records
from xlsmodel.symbolic.spec import Spec

# variable or equation number → its sigma, as ``fit`` takes it, or None if it is not known.
NewSigmas: TypeAlias = dict[Source, Numbers | list[np.ndarray] | Relative | Poisson | None]

# Sigmas that agree to this share are one value, apart from rounding.
_SAME = 1e-12


def new_sigmas(
    fit: Estimates, tables: Sequence[Table], sigma: object, exact: Collection[str] = ()
) -> NewSigmas:
    """``sigma``, else the column that the fit named, else the fit's own value if it has just one.

    Variables in ``exact`` do not take the fit's value.
    """
    spec, options = fit.task.spec, fit.task.options
    given = items_of(sigma, "sigma", '{"y": 0.1}')
    equations = {key: value for key, value in given if isinstance(key, Integral)}
    new = describe(spec, Options({k: v for k, v in given if k not in equations}, equations))
    if new.levels:
        raise ModelError("the sigma of new data must be known: xm.ESTIMATE is for fitting.")
    old = describe(spec, options)
    factor = 1.0 if old.absolute else np.sqrt(fit.uncertainty.variances[0, 0])
    sigmas: NewSigmas = {}
    for name, fitted in (fit.sigma | fit.equation_sigma).items():
        source = spec.noise_numbers.get(name, name)
        key = source if isinstance(source, str) else error_key(source)
        if key in new.counted or (key in old.counted and key not in new.sigma):
            sigmas[name] = Poisson()
            continue
        is_relative = key in new.relative if key in new.sigma else isinstance(fitted, Relative)
        values = np.hstack([np.ravel(record) for record in records_of(fitted)])
        header, largest = old.sigma.get(key), np.fmax.reduce(values)
        size: float | list[np.ndarray] | None = None
        if name in spec.by_label:
            size = float(np.median(as_numbers(new.sigma.get(key, values), f"the sigma of {name}")))
        elif key in new.sigma or (largest and isinstance(header, str) and header in tables[0]):
            size = [
                np.asarray(factor * table.numbers(each, f"the sigma of {spec.called(key)}"))
                for each, table in zip(
                    per_record(new.sigma.get(key, header), len(tables)), tables, strict=True
                )
            ]
        elif name in exact:
            size = 0.0
        elif np.fmin.reduce(values) >= (1 - _SAME) * largest:
            size = float(largest)
        sigmas[name] = Relative(size) if is_relative and size is not None else size
    return sigmas


def headers_for(fit: Estimates, table: Table) -> dict[str, str]:
    """The fit's ``columns``, less those that the new table has under the variable's own name."""
    headers = given_headers([fit.task.spec], fit.task.options.columns)
    taken = set(map(str, headers.values()))
    return {
        n: header
        for n, header in headers.items()
        if header in table or n not in table or n in taken
    }


def records_of(sigma: np.ndarray | list[np.ndarray] | Relative) -> list[np.ndarray]:
    """A value of ``fit.sigma``, as a list of its records."""
    return as_records(sigma.cv if isinstance(sigma, Relative) else sigma)


def require_known(spec: Spec, sigmas: NewSigmas, needed: Collection[Source]) -> None:
    for name in needed:
        if sigmas.get(name, 0.0) is None:
            what = name if isinstance(name, str) else spec.title(name)
            raise DataError(
                f"the sigma of {what} varied from sample to sample in the fit, so it is not known "
                f"for the new data. Give it as sigma={{{name!r}: ...}}."
            )


def options_for(fit: Estimates, tables: Sequence[Table], sigmas: NewSigmas) -> Options:
    """The fit's options for other tables, with these errors and any lasting correlations."""
    task, options = fit.task, fit.task.options
    known = {name: sigma for name, sigma in sigmas.items() if sigma is not None}
    numbers: dict[Key, Source] = {error_key(k): k for k in task.spec.written}
    numbers |= {error_key(k): name for name, k in task.spec.noise_numbers.items()}
    correlation = {pair: rho for pair, rho in fit.correlation.items() if known.keys() >= {*pair}}
    for keys, given in describe(task.spec, options).correlation.items():
        pair = tuple(numbers.get(key, key) for key in keys)
        lasts = given in tables[0] if isinstance(given, str) else np.isscalar(given)
        if lasts and known.keys() >= {*pair}:
            correlation[pair] = given
    parts = task.pairing.parts
    return Options(
        {name: sigma for name, sigma in known.items() if isinstance(name, str)},
        {name: sigma for name, sigma in known.items() if not isinstance(name, str)},
        headers_for(fit, tables[0]),
        correlation,
        initial=options.initial,
        fixed={n: v for n, v in fit.params.items() if parts.get(n, (n,))[0] in task.problem.fixed},
        real=options.real,
    )
