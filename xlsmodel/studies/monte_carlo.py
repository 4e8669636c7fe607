"""The front door of a study: draw many records, and give each to every estimator."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import DataError, ModelError
from xlsmodel.model import Model
from xlsmodel.problem.input.tables import read_table
from xlsmodel.problem.options import Options
from xlsmodel.results.named import Named
from xlsmodel.studies.study import Study
from xlsmodel.studies.trials import Estimator, estimate_draws, joined

if TYPE_CHECKING:
    from xlsmodel.arguments import (
        Covariances,
        Initial,
        Limits,
        Names,
        Parameters,
        Seed,
        Sigma,
        Sigmas,
        TableLike,
        Values,
    )

_RECORD = ("initial", "hold", "below", "above")
_ERRORS = ("sigma", "equation_sigma", "correlation", "covariance")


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
    hold: Names | None = None,
    truth: Values | None = None,
    limits: Limits | None = None,
    estimators: Mapping[Any, Estimator] | None = None,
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
    params, n_or_inputs, sigma, equation_sigma, correlation, covariance, initial, hold, truth
        As in ``Model.simulate``, and so are ``limits`` and ``rng``.
    estimators
        name → arguments of ``Model.fit``; by default, the default fit. Each takes ``initial`` and
        the masks of any limits from the simulation, and its errors too unless it gives its own or
        ``weights``. Or name → a function that takes a table and returns a mapping of estimates, a
        ``Fit``, or what exported code returns.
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
    from xlsmodel.simulation.experiment import as_simulated, true_parameters
    from xlsmodel.simulation.limits import masks_for_fit, with_limits
    from xlsmodel.simulation.parallel import distribute, seeded_batches

    if not (isinstance(model, Model) and model.parameters):
        raise ModelError("monte_carlo takes an xm.Model that has parameters.")
    spec = model.spec
    options = Options(sigma, equation_sigma, None, correlation, covariance, initial=initial)
    options = with_limits(options, limits)._replace(hold=hold)
    if not spec.dynamics:
        from xlsmodel.bounds.bound import cramer_rao
        from xlsmodel.simulation.simulate import simulate
    else:
        from xlsmodel.continuous.bound import cramer_rao
        from xlsmodel.continuous.simulation import simulate
    for_fit = options._replace(**masks_for_fit(spec, options))
    arguments = _arguments({"auto": {}} if estimators is None else estimators, for_fit)
    example = simulate(spec, params, n_or_inputs, options, truth, 0).data
    if isinstance(example, list):
        raise DataError("monte_carlo draws one record a run. Give one length, or one table.")
    spec = as_simulated(spec, [read_table(example)])
    draw = partial(
        simulate, model.spec if spec.dynamics else spec, params, n_or_inputs, options, truth
    )
    shapes = {header: np.shape(column) for header, column in example.items()}
    batches = seeded_batches(runs, max(map(np.size, example.values())), rng)
    jobs = [(spec, draw, shapes, arguments, level, method, *batch) for batch in batches]
    parts = distribute(estimate_draws, jobs, n_jobs, progress)
    trials = {name: joined([part[name] for part in parts]) for name in arguments}
    for name, found in trials.items():
        if found.fault and found.failures == runs:
            raise ModelError(f"estimator {name!r} failed in every run, with {found.fault}")
    true = true_parameters(spec, params)
    return Study(
        Named({name: true[name] for name in spec.reported}),
        Named({name: Named(found.estimates) for name, found in trials.items()}),
        Named({name: found.failures for name, found in trials.items()}),
        runs,
        level,
        {name: found.intervals for name, found in trials.items()},
        partial(cramer_rao, model.spec, true, *deepcopy((n_or_inputs, options, truth)), None),
    )


def _arguments(estimators: object, simulated: Options) -> dict[Hashable, Estimator]:
    """Each estimator's function; or its arguments, with those of the simulation as defaults."""
    if not (
        isinstance(estimators, Mapping)
        and estimators
        and all(isinstance(given, Mapping) or callable(given) for given in estimators.values())
    ):
        raise ModelError(
            'estimators must map names to arguments of fit, such as {"ml": {"criterion": "ml"}}, '
            "or to functions of a table."
        )
    found = dict(estimators)
    for name, given in estimators.items():
        if isinstance(given, Mapping):
            inherited = (*_RECORD, *_ERRORS) if given.get("weights") is None else _RECORD
            found[name] = {key: getattr(simulated, key) for key in inherited} | dict(given)
    return found
