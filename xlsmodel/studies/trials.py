"""Each estimator on a batch of simulated records."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from xlsmodel.errors import ModelError, XLSError, listed
from xlsmodel.problem.build import parameter_names
from xlsmodel.results.derived import quantile_at
from xlsmodel.results.fit import Fit
from xlsmodel.results.reports.report import counted

if TYPE_CHECKING:
    from xlsmodel.simulation.simulate import Simulation
    from xlsmodel.symbolic.spec import Spec

# The arguments of a fit, or a function from a table to its estimates.
Estimator: TypeAlias = Mapping[str, object] | Callable[[Any], object]


class Trials(NamedTuple):
    """What one estimator made of some draws. ``intervals`` are (2, runs), or else (0, runs).

    ``fault`` says what a function first raised, if it did.
    """

    estimates: Mapping[str, np.ndarray]
    intervals: Mapping[str, np.ndarray]
    failures: int
    fault: str | None = None


def joined(parts: Sequence[Trials]) -> Trials:
    def ends(name: str) -> np.ndarray:
        found = [part.intervals[name] for part in parts]
        if any(map(len, found)):
            found = [each if len(each) else np.full((2, each.shape[1]), np.nan) for each in found]
        return np.hstack(found)

    names = parts[0].estimates
    return Trials(
        {name: np.hstack([part.estimates[name] for part in parts]) for name in names},
        {name: ends(name) for name in names},
        sum(part.failures for part in parts),
        next((part.fault for part in parts if part.fault), None),
    )


def estimate_draws(
    spec: Spec,
    draw: Callable[[np.random.Generator, int], Simulation],
    shapes: Mapping[str, tuple[int, ...]],
    estimators: Mapping[Hashable, Estimator],
    level: float,
    method: str,
    runs: int,
    rng: np.random.Generator,
) -> dict[Hashable, Trials]:
    if not spec.dynamics:
        from xlsmodel.results.many import fit_many
    else:
        from xlsmodel.continuous.many import fit_many

    data, found = draw(rng, runs).data, {}

    def table(run: int) -> dict[str, Any]:
        """A copy, which a function may change."""
        rows = {
            name: data[name] if name in spec.groups.columns else data[name][run] for name in shapes
        }
        return {name: rows[name].reshape(shape).copy()[()] for name, shape in shapes.items()}

    for name, estimator in estimators.items():
        try:
            if isinstance(estimator, Mapping):
                fits = fit_many(
                    spec.groups.declared or spec, data, estimator, n_jobs=1, progress=False
                )
                intervals = fits.conf_int(level, method, n_jobs=1, progress=False)
                ends = {parameter: np.array(pair) for parameter, pair in intervals.items()}
                found[name] = Trials(fits.params, ends, len(fits.failures))
            else:
                calls = [_call(spec, estimator, table(run), level, method) for run in range(runs)]
                found[name] = joined(calls)
        except XLSError as error:
            error.args = (f"estimator {name!r}: {error}",)
            raise
    return found


def _call(
    spec: Spec, function: Callable[[Any], object], table: object, level: float, method: str
) -> Trials:
    """One run of a user's function. It fails if that raises, or if an estimate is not finite."""
    estimates = dict.fromkeys(spec.reported, np.full(1, np.nan))
    intervals = dict.fromkeys(spec.reported, np.empty((0, 1)))
    try:
        result: Any = function(table)
    except Exception as error:
        return Trials(estimates, intervals, 1, f"{type(error).__name__}: {error}")
    ends: Mapping[str, Any] = {}
    if isinstance(result, Fit):
        result, ends = result.params, result.conf_int(level, method) if result.converged else {}
    elif isinstance(result, Mapping) and isinstance(result.get("params"), Mapping):
        result, errors = result["params"], _by_parameter(spec, result.get("stderr", {}))
        values, reach = _by_parameter(spec, result), np.r_[-1, 1] * quantile_at(None, level)
        # Each part of a complex estimate has half of its mean squared error.
        parts = {n: (1 + 1j) / 2**0.5 if np.iscomplexobj(v) else 1 for n, v in values.items()}
        ends = {n: values[n] + reach * errors[n] * parts[n] for n in values.keys() & errors}
    if not (values := _by_parameter(spec, result)):
        raise ModelError(f"it gives no estimate of {listed(spec.reported)}, but {result!r:.200}.")
    if not np.isfinite([*values.values()]).all():
        return Trials(estimates, intervals, 1)
    estimates |= {name: np.array([value]) for name, value in values.items()}
    intervals |= {name: np.reshape(ends[name], (2, 1)) for name in values if name in ends}
    return Trials(estimates, intervals, 0)


def _by_parameter(spec: Spec, result: Any) -> dict[str, complex]:
    """The numbers for single parameters in a mapping, which may hold other things too."""
    found: dict[str, complex] = {}
    for key, value in result.items() if hasattr(result, "items") else ():
        try:
            names = parameter_names(spec, [key], "the result")
        except ModelError:
            continue
        numbers = np.ravel(value)
        if numbers.dtype.kind not in "iufc" or len(numbers) != len(names):
            raise ModelError(
                f"it gives {key} as {value!r:.200}, but {key} is {counted(len(names), 'number')}."
            )
        found.update(zip(names, numbers * 1.0, strict=True))
    return found
