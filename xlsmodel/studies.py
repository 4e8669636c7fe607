"""Compare estimators by simulation."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import DataError, ModelError, XLSError
from xlsmodel.model import Model
from xlsmodel.problem.build import parameter_values
from xlsmodel.problem.options import Options
from xlsmodel.results.canvas import handed_back, pyplot
from xlsmodel.results.named import Named
from xlsmodel.results.reports.report import aligned, captioned

if TYPE_CHECKING:
    from xlsmodel.arguments import (
        AxesLike,
        Covariances,
        Initial,
        Parameters,
        Seed,
        Sigma,
        Sigmas,
        TableLike,
        Values,
    )
    from xlsmodel.simulation.simulate import Simulation
    from xlsmodel.symbolic.spec import Spec

_ERRORS = ("sigma", "equation_sigma", "correlation", "covariance")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of ``monte_carlo``. Each figure maps estimator → parameter → number.

    The runs in which an estimator failed are left out of its figures.

    Attributes
    ----------
    params
        parameter → true value.
    estimates
        estimator → parameter → its estimate in each run, or NaN.
    failures
        estimator → the number of runs in which it failed.
    """

    params: Named[Any]
    estimates: Named[Named[np.ndarray]]
    failures: Named[int]
    runs: int
    level: float
    _intervals: Mapping[Hashable, Mapping[str, np.ndarray]]

    @cached
    def bias(self) -> Named[Named[Any]]:
        """The mean of the estimates, less the true value."""
        return self._mean(lambda errors, _: errors)

    @cached
    def variance(self) -> Named[Named[float]]:
        """The mean squared distance of the estimates from their mean."""
        return self._mean(lambda errors, _: np.abs(errors - errors.mean()) ** 2)

    @cached
    def mse(self) -> Named[Named[float]]:
        """The mean squared error, which is the variance plus the squared bias."""
        return self._mean(lambda errors, _: np.abs(errors) ** 2)

    @cached
    def coverage(self) -> Named[Named[float]]:
        """The share of intervals that hold the true value. A run with none is a miss.

        The real and the imaginary part of a complex parameter count as one interval each.
        """

        def covered(errors: np.ndarray, ends: np.ndarray) -> np.ndarray:
            parts = (np.real, np.imag)[: 1 + np.iscomplexobj(errors)]
            return np.array([(part(ends[0]) <= 0) & (part(ends[1]) >= 0) for part in parts])

        return self._mean(covered)

    def _mean(self, figure: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Named[Named[float]]:
        """``figure`` takes the estimates and the ends of their intervals, less the true value."""

        def of(estimator: Hashable, name: str) -> float:
            errors = self.estimates[estimator][name] - self.params[name]
            kept = ~np.isnan(errors)
            ends = self._intervals[estimator][name] - self.params[name]
            return figure(errors[kept], ends[:, kept]).mean() if kept.any() else np.nan

        return Named({e: Named({n: of(e, n) for n in self.params}) for e in self.estimates})

    def _table(self) -> list[list[str]]:
        header = ["parameter", "estimator", "true", "bias", "std", "mse", "coverage", "failures"]
        return [header] + [
            [
                name,
                str(estimator),
                f"{true:.6g}",
                f"{self.bias[estimator][name]:.3g}",
                f"{self.variance[estimator][name] ** 0.5:.3g}",
                f"{self.mse[estimator][name]:.3g}",
                f"{self.coverage[estimator][name]:.1%}",
                str(self.failures[estimator]),
            ]
            for name, true in self.params.items()
            for estimator in self.estimates
        ]

    @property
    def _title(self) -> str:
        return f"{self.runs:,} runs; coverage of {100 * self.level:g}% intervals"

    def __repr__(self) -> str:
        return "\n".join([self._title, *aligned(self._table(), left=2)])

    def _repr_html_(self) -> str:
        return captioned(self._title, self._table())

    def plot(self, ax: AxesLike | None = None) -> Any:
        """Draw the scatter of each estimator around the truth, and return the matplotlib axes.

        ``ax`` has one axes for each parameter. Whiskers span 95% of the estimates, and a diamond
        marks their mean. Of a complex parameter, the size of the error is drawn.
        """
        count, labels = len(self.params), [str(name).replace("$", r"\$") for name in self.estimates]
        if ax is None:
            across = min(count, 3)
            down = -(-count // across)
            size = (1.5 + 3.5 * across, down * (1.2 + 0.45 * len(labels)))
            figure = pyplot().figure(figsize=size, layout="constrained")
            ax = handed_back([figure.add_subplot(down, across, k + 1) for k in range(count)])
        panels = np.ravel(np.array(ax, object))
        if len(panels) != count:
            raise ModelError(f"ax must hold {count} axes, one for each parameter.")
        for axes, (name, true) in zip(panels, self.params.items(), strict=True):
            found = [runs[name][~np.isnan(runs[name])] for runs in self.estimates.values()]
            if any(map(np.iscomplexobj, found)):
                found, true, name = (
                    [np.abs(values - true) for values in found],
                    0.0,
                    f"error of {name}",
                )
            axes.axvline(true, color="0.4", linestyle="--", linewidth=1)
            for place, values in enumerate(found):
                if len(values):
                    ends = np.quantile(values, [0.025, 0.975, 0.25, 0.75]).reshape(2, 2)
                    axes.hlines([place] * 2, *ends.T, color=f"C{place}", linewidth=[1.5, 9])
                    axes.plot(values.mean(), place, "D", color="white", markeredgecolor="black")
            axes.set_yticks(range(len(labels)), labels)
            axes.set(xlabel=name, ylim=(len(labels) - 0.5, -0.5))
        return ax


def monte_carlo(
    model: Model,
    params: Parameters,
    n_or_inputs: int | TableLike,
    *,
    sigma: Sigmas | None = None,
    equation_sigma: Sigma | Sigmas | None = None,
    correlation: Values | None = None,
    covariance: Covariances | None = None,
    initial: Initial | None = None,
    truth: Values | None = None,
    estimators: Mapping[Any, Mapping[str, object]] | None = None,
    runs: int = 1000,
    level: float = 0.95,
    method: str = "auto",
    rng: Seed | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Study:
    """Draw many records from a model, and fit each of them with every estimator.

    Parameters
    ----------
    params, n_or_inputs, sigma, equation_sigma, correlation, covariance, initial, truth, rng
        As in ``Model.simulate``.
    estimators
        name → arguments of ``Model.fit``; by default, the default fit. Each takes ``initial``
        from the simulation, and its errors too unless it gives its own or ``weights``.
    runs
        The number of records.
    level, method
        Those of the intervals whose coverage is counted, as in ``Fits.conf_int``.
    n_jobs, progress
        As in ``Model.fit_many``. The results do not depend on the number of workers.

    Examples
    --------
    >>> line = Model("y = a + b*x", parameters="a b")
    >>> study = monte_carlo(
    ...     line, {"a": 0, "b": 1}, {"x": np.linspace(0, 3, 50)}, sigma={"x": 0.5, "y": 0.5},
    ...     estimators={"xls": {}, "ls": {"criterion": "ls"}}, runs=200, rng=1,
    ... )
    >>> study.mse["xls"]["b"] < study.mse["ls"]["b"]
    True
    """
    from xlsmodel.simulation.parallel import distribute, seeded_batches
    from xlsmodel.simulation.simulate import simulate, simulate_many

    if not (isinstance(model, Model) and model.parameters):
        raise ModelError("monte_carlo takes an xm.Model that has parameters.")
    spec = model.spec
    options = Options(sigma, equation_sigma, None, correlation, covariance, initial=initial)
    arguments = _arguments({"auto": {}} if estimators is None else estimators, options)
    example = simulate(spec, params, n_or_inputs, options, truth, 0).data
    if isinstance(example, list):
        raise DataError("monte_carlo draws one record a run. Give one length, or one table.")
    draw = partial(simulate_many, spec, params, n_or_inputs, options, truth)
    batches = seeded_batches(runs, max(map(np.size, example.values())), rng)
    jobs = [(spec, draw, arguments, level, method, *batch) for batch in batches]
    parts = distribute(_fit_draws, jobs, n_jobs, progress)
    trials = {estimator: [part[estimator] for part in parts] for estimator in arguments}

    def joined(pieces: Sequence[Named[np.ndarray]]) -> Named[np.ndarray]:
        return Named(
            {n: np.concatenate([piece[n] for piece in pieces], -1) for n in spec.parameters}
        )

    given = params if hasattr(params, "items") else {spec.parameters: params}
    true = parameter_values(spec, given, "params")
    return Study(
        Named({name: true[name] for name in spec.parameters}),
        Named({name: joined([t.estimates for t in found]) for name, found in trials.items()}),
        Named({name: sum(t.failures for t in found) for name, found in trials.items()}),
        runs,
        level,
        {name: joined([t.intervals for t in found]) for name, found in trials.items()},
    )


def _arguments(estimators: object, simulated: Options) -> dict[Hashable, dict[str, object]]:
    """Each estimator's arguments, with those of the simulation as defaults."""
    if not (
        isinstance(estimators, Mapping)
        and estimators
        and all(isinstance(given, Mapping) for given in estimators.values())
    ):
        raise ModelError(
            'estimators must map names to arguments of fit, such as {"ml": {"criterion": "ml"}}.'
        )
    found = {}
    for name, given in estimators.items():
        inherited = ("initial", *(_ERRORS if given.get("weights") is None else ()))
        found[name] = {key: getattr(simulated, key) for key in inherited} | dict(given)
    return found


class _Trials(NamedTuple):
    """What one estimator made of one batch of draws."""

    estimates: Named[np.ndarray]
    intervals: Named[np.ndarray]
    failures: int


def _fit_draws(
    spec: Spec,
    draw: Callable[[np.random.Generator, int], Simulation],
    arguments: Mapping[Hashable, Mapping[str, object]],
    level: float,
    method: str,
    runs: int,
    rng: np.random.Generator,
) -> dict[Hashable, _Trials]:
    from xlsmodel.results.many import fit_many

    data, found = draw(rng, runs).data, {}
    for estimator, options in arguments.items():
        try:
            fits = fit_many(spec, data, options, n_jobs=1, progress=False)
        except XLSError as error:
            error.args = (f"estimator {estimator!r}: {error}",)
            raise
        intervals = fits.conf_int(level, method, n_jobs=1, progress=False)
        ends = Named({name: np.array(pair) for name, pair in intervals.items()})
        found[estimator] = _Trials(fits.params, ends, len(fits.failures))
    return found
