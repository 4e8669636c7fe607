"""The variance of the gradient from the rows' own scores: White's, by clusters, or over lags."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral

import numpy as np

from xlsmodel.errors import DataError, ModelError
from xlsmodel.estimation.closed_loop import ClosedLoop
from xlsmodel.estimation.curves.evaluator import AlongCurve
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.results.clusters import UNLABELLED, SourceTables
from xlsmodel.results.gradient_variance import (
    gradient_variance,
    least_window,
    row_scores,
    windowed_squares,
)
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.symbolic.spec import EVERY_ROW, label_variable


def robust_covariance(
    uncertainty: Uncertainty, tables: SourceTables, cluster: object, lags: object
) -> np.ndarray:
    """Over φ, for one member. Each kind has the usual correction for the parameters fitted."""
    objective, run, dof = uncertainty.task.objective.smoothed, uncertainty.run, uncertainty.dof[0]
    problem, plan = objective.problem, objective.plan
    if isinstance(lags, bool) or not isinstance(lags, Integral) or int(lags) < 0:
        raise ModelError(f"lags must be a whole number from 0, not {lags!r}.")
    if cluster is not None and lags:
        raise ModelError("a cluster already allows for every lag within it. Give cluster or lags.")
    _require_rows(objective, is_white=cluster is None and not lags)
    if not plan.count:
        return uncertainty.sandwich
    scores = _scores(objective, run.phi, run.local)
    rows = dof + uncertainty.unknowns[0] + uncertainty.own_unknowns
    if dof < 1:
        raise DataError("no degrees of freedom are left, so the residuals say nothing.")
    if problem.readings:  # whose scores are by the rows of the tables, gaps and all
        problem = replace(problem.original, masked={})
    samples = {row: _samples(problem, row) for row in problem.equations}
    if cluster is None:
        if int(lags) >= (longest := max(problem.layout.samples)):
            raise ModelError(f"lags is {lags}, but the longest record has {longest} samples.")
        window = max(int(lags) + 1, least_window(problem, sum(problem.layout.samples)))
        # Records are set a window apart, so that no lag spans two.
        records = np.repeat(range(problem.layout.records), problem.layout.samples)
        places = np.arange(len(records)) + (window - 1) * records
        middle = windowed_squares(_gathered(scores, samples, places), window) * rows / dof
    else:
        places = tables.clusters(cluster, problem.layout.samples)
        groups = _count_clusters(problem, samples, places)
        correction = groups / (groups - 1) * (rows - 1) / dof
        middle = windowed_squares(_gathered(scores, samples, places), 1) * correction
    if len(middle[0]) < plan.size:  # a loss has its own equations for the levels
        whole = gradient_variance(objective, run, uncertainty.dof)
        whole[:, : plan.count, : plan.count], middle = middle, whole
    # The scores are at unit level, and already hold any common scale.
    middle = middle / uncertainty.scale[0]
    return uncertainty.given(middle + objective.evidence_sums(run.phi, run.local.basis).metric)


def _require_rows(objective: Objective, is_white: bool) -> None:
    problem = objective.problem
    if problem.spec.is_free_form or not problem.layout.series or problem.origins:
        reason = "these equations do not run along the rows of a table"
    elif problem.limits:
        reason = "a fit with limits is only right if its law of errors is"
    elif isinstance(objective, ClosedLoop):
        reason = "the errors of a closed loop also hold the doubt about its controller"
    elif EVERY_ROW in problem.spec.by_label.values() or problem.noise.noisy & (
        problem.spec.variable_set - {*problem.layout.series}
    ):
        reason = "the error of a value that all rows share does not show in their scatter"
    elif is_white and not all(piece.is_diagonal for piece in problem.original.noise.root.pieces):
        reason = "a covariance ties the rows together. Give cluster= or lags= to span it"
    else:
        return
    raise ModelError(f"there is no robust covariance here, as {reason}.")


def _scores(objective: Objective, phi: np.ndarray, local: LocalModel) -> Vector:
    """For each equation, its rows' parts of the gradient: (θ or φ, 1, rows)."""
    if isinstance(objective, AlongCurve):
        return {0: objective.row_scores(phi, local.basis)}
    return row_scores(objective, local, eliminate(objective.problem, phi))


def _samples(problem: Problem, equation: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that count, and the newest sample of each, with the records end to end."""
    layout, rows = problem.layout, problem.layout.rows[equation]
    counts = ~problem.masked.get(equation, np.zeros((1, rows.size), bool))[0]
    if (output := problem.spec.equations[equation].output) and output.grouping:
        # A random effect goes with the first sample of its label.
        name = label_variable(output.grouping)
        codes = np.hstack([problem.values[name][0, span] for span in layout.spans(name)])
        labels, firsts = np.unique(codes.astype(int), return_index=True)
        return labels, firsts
    starts = np.cumsum(layout.samples) - layout.samples
    newest = np.asarray(rows.times, int) + max(problem.spec.equations[equation].shifts, default=0)
    newest += 0 if rows.record is None else starts[rows.record]
    return np.flatnonzero(counts), newest[counts]


_Samples = dict[int, tuple[np.ndarray, np.ndarray]]


def _gathered(scores: Vector, samples: _Samples, places: np.ndarray) -> np.ndarray:
    """The sums of the scores whose samples have the same place."""
    sums = np.zeros((len(scores[0]), 1, places.max() + 1))
    for equation, (rows, newest) in samples.items():
        if equation in scores:
            np.add.at(sums.T, places[newest], scores[equation][..., rows].T)
    return sums


def _count_clusters(problem: Problem, samples: _Samples, clusters: np.ndarray) -> int:
    """Those that hold a row. A hole in the table joins the cluster of the sample before it."""
    if origins := problem.layout.origins:
        is_hole = np.hstack([origin.rows < 0 for origin in origins])
        clusters[:] = clusters[np.maximum.accumulate(np.arange(len(clusters)) * ~is_hole)]
    for key, equation in problem.layout.errors.items():
        rows, newest = samples[equation]
        if len(bare := rows[clusters[newest] == UNLABELLED]):
            raise DataError(f"cluster has no label for {problem.layout.row_name(key, bare[0])}.")
    count = len(np.unique(np.hstack([clusters[newest] for _, newest in samples.values()])))
    if count < 2:
        raise DataError("all the rows are in one cluster, which shows nothing of their scatter.")
    return count
