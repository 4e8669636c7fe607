"""The Cramér–Rao bound of an experiment whose dynamics are exact."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from xlsmodel.bounds.bound import Bound
from xlsmodel.continuous.result import fit_continuous
from xlsmodel.continuous.simulation import drawn_for, planned_schedule, read_experiment
from xlsmodel.errors import ModelError, listed
from xlsmodel.problem.build import parameter_names
from xlsmodel.problem.input.records import Records
from xlsmodel.problem.input.tables import read_tables
from xlsmodel.problem.input.vectors import with_entries
from xlsmodel.problem.options import Options
from xlsmodel.results.estimates import quietly
from xlsmodel.results.named import Named
from xlsmodel.simulation.experiment import true_parameters
from xlsmodel.symbolic.spec import Spec


@quietly
def cramer_rao(
    spec: Spec,
    params: object,
    n_or_inputs: object,
    options: Options,
    truth: object,
    fixed: object,
    time: object = None,
    by: object = None,
) -> Bound:
    """It is the classical covariance of a fit to readings that have no errors."""
    if isinstance(fixed, Mapping):
        raise ModelError('fixed names parameters, as in fixed="a b". Their values are in params.')
    records = read_experiment(spec, n_or_inputs, options, time, by)
    problem = planned_schedule(spec, params, records, truth).problem
    if options.below or options.above or not problem.noise.noisy.isdisjoint(problem.layout.errors):
        raise ModelError(
            "in continuous time there is a bound only for errors in the readings, without process "
            "noise, noise terms or limits. Use monte_carlo."
        )
    drawn, true = drawn_for(spec, params, records, truth, 0), true_parameters(problem.spec, params)
    pairs = zip(
        *(each if records.listed else [each] for each in (drawn.data, drawn.truth)), strict=True
    )
    clean = [data | {name: values[name] for name in data.keys() & values} for data, values in pairs]
    tables = read_tables(with_entries([spec], clean, records.options.columns))[0]
    held = {name: true[name] for name in parameter_names(problem.spec, fixed, "fixed")}
    exact = Records(
        tables, records.options._replace(start=true, fixed=held), records.listed, records.reading
    )
    fit = fit_continuous(spec, exact)
    covariance = fit.covariance("linearized")
    sentences = ["It holds for unbiased estimators, with the sizes of the errors known."]
    sentences += ["The states that initial= gives are known."] * (options.initial is not None)
    if noisy := sorted(problem.noise.noisy & spec.inputs):
        sentences.append(f"The true values of {listed(noisy)} are unknown constants.")
    errors = dict(zip(fit.params, np.sqrt(covariance.diagonal()), strict=True))
    return Bound(
        Named({name: true[name] for name in errors}), Named(errors), covariance, " ".join(sentences)
    )
