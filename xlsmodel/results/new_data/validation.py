"""How well a fitted model, unchanged, explains a new record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlsmodel.errors import DataError, ModelError
from xlsmodel.estimation.groups import with_more_labels
from xlsmodel.estimation.prepare import prepare
from xlsmodel.problem.input.tables import Table, read_tables
from xlsmodel.problem.limits import SIDES
from xlsmodel.problem.options import Options
from xlsmodel.problem.transition import has_outputs
from xlsmodel.problem.uncertainties import Poisson
from xlsmodel.results.estimates import Estimates, solved
from xlsmodel.results.named import Named
from xlsmodel.results.new_data.noise import (
    NewSigmas,
    headers_for,
    new_sigmas,
    options_for,
    require_known,
)
from xlsmodel.results.new_data.predicted import Prediction
from xlsmodel.results.new_data.prediction import predict
from xlsmodel.results.samples import as_records, measured
from xlsmodel.symbolic.spec import Spec


@dataclass(frozen=True, repr=False)
class Validation:
    """The misfit of new data, at the fit's parameters and noise levels.

    Attributes
    ----------
    cost, dof, mswd
        The XLS cost in standard deviations squared, its degrees of freedom, and their ratio.
    pvalue
        The chance of a cost this high, by χ², or by F if one estimated level scales all errors.
        It takes the parameters as exact, so it is too small after a short fit.
    loglike
        The Gaussian log-likelihood of the outputs. None where the inputs are uncertain.
    rmse, explained
        output → the root mean squared error of its one-step prediction, and the share of its
        variance that this explains. They leave out what the model cannot predict, or has limits.
    """

    cost: float
    dof: int
    mswd: float
    pvalue: float | None
    loglike: float | None
    rmse: Named[float]
    explained: Named[float]

    def __repr__(self) -> str:
        lines = [f"Cost {self.cost:.6g} on {self.dof} degrees of freedom: MSWD {self.mswd:.3g}"]
        lines[0] += "" if self.pvalue is None else f", p = {self.pvalue:.2g}"
        lines += [] if self.loglike is None else [f"Log-likelihood {self.loglike:.6g}"]
        lines += [
            f"{name}: RMS prediction error {rmse:.4g}, "
            f"{self.explained[name]:.1%} of variance explained"
            for name, rmse in self.rmse.items()
        ]
        return "\n".join(lines)


def score(fit: Estimates, data: object, sigma: object) -> Validation:
    """See ``Fit.score``. The cost is that of a fit with nothing left to estimate."""
    tables, listed = read_tables(data)
    spec, options, sigmas = held_options(fit, tables, sigma)
    held = solved(prepare(spec, tables, options), listed)
    return validation(fit, held, _one_step(held, data, sigmas))


def held_options(
    fit: Estimates, tables: Sequence[Table], sigma: object
) -> tuple[Spec, Options, NewSigmas]:
    """The model for these tables, and the options that leave it nothing to estimate."""
    spec = with_more_labels(fit.task.spec, tables, headers_for(fit, tables[0]))
    sigmas = new_sigmas(fit, tables, sigma)
    require_known(spec, sigmas, sigmas)
    limits = _named_limits(fit, tables[0])
    has_counts = any(isinstance(each, Poisson) for each in sigmas.values())
    is_likelihood = fit.task.problem.is_stationary or limits or has_counts
    options = options_for(fit, tables, sigmas)._replace(
        fixed=dict(fit.params), criterion="ml" if is_likelihood else "xls", **limits
    )
    return spec, options, sigmas


def validation(fit: Estimates, held: Estimates, predictions: Named[Prediction]) -> Validation:
    """From the fit that was so ``held``, and its predictions of the new readings."""
    from scipy.special import fdtrc

    pvalue = held.pvalue
    if pvalue is not None and fit.task.objective.problem.noise.has_one_scale:
        pvalue = float(fdtrc(held.dof, fit.dof, held.mswd))

    rmse, explained = {}, {}
    columns = measured(held)
    for name, prediction in predictions.items():
        if name in held.task.spec.measured and name not in held.task.problem.limits:
            readings = np.hstack(columns[name])
            misses = readings - np.hstack(as_records(prediction.value))
            if (used := np.isfinite(misses)).any():
                rmse[name] = np.sqrt(np.mean(np.abs(misses[used]) ** 2))
                explained[name] = 1 - rmse[name] ** 2 / (readings[used].var() or np.nan)
    numbers = held.cost, held.dof, held.mswd, pvalue, held.loglike
    return Validation(*numbers, Named(rmse), Named(explained))


def _named_limits(fit: Estimates, table: Table) -> dict[str, Any]:
    """``below`` and ``above`` for new data, which only the names of columns can carry over."""
    found = {side: masks for side in SIDES if (masks := getattr(fit.task.options, side))}
    for side, masks in found.items():
        for name, mask in masks.items():
            if not (isinstance(mask, str) and mask in table):
                raise DataError(
                    f"the fit had limits on {name}, and the new data must say which of their "
                    f"readings are limits. Fit with {side}= naming a column, and give that column."
                )
    return found


def _one_step(held: Estimates, data: object, sigmas: NewSigmas) -> Named[Prediction]:
    spec = held.task.spec
    if spec.doubt or not has_outputs(spec):
        return Named({})
    try:
        return predict(held, data, None, 1, sigmas)
    except ModelError:  # the recursion is not causal, which leaves the cost as good as before
        return Named({})
