"""How a fit may be off, for a prediction to follow: in θ, and in the values of its groups."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.estimation.inner.pairs import covariances
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.conditional import given_groups
from xlsmodel.problem.problem import Problem
from xlsmodel.results.estimates import Estimates
from xlsmodel.symbolic.spec import label_variable


class Moves(NamedTuple):
    """Each is a column of ``theta`` and a row of the ``entries``, about a standard error long.

    The first are independent. Each of the last moves some labels of one variable, and
    ``correlations`` (moves, moves, samples) has theirs at the labels of each new sample.
    """

    theta: np.ndarray
    entries: Vector
    correlations: np.ndarray

    def variance(self, responses: np.ndarray) -> np.ndarray:
        """Of a prediction (1, samples) that has these responses (moves, samples)."""
        apart, tied = np.split(responses, [len(responses) - len(self.correlations)])
        joint = (tied * (self.correlations * tied).sum(1)).sum(0) if len(tied) else 0.0
        return np.square(apart).sum(0, keepdims=True) + joint


def with_fitted_groups(
    fit: Estimates, problem: Problem, pooled: slice | None = None
) -> tuple[Problem, Moves]:
    """The problem of new data, with its groups' values as the fit has them.

    The noise of a new label is zero, give or take its level. If one prediction rests on several
    samples, each label of those ``pooled`` has a move of its own.
    """
    root, names = fit.uncertainty.root, sorted(problem.spec.by_label)
    if not names:
        return problem, Moves(root, {}, np.zeros((0, 0, 1)))
    truth, sizes = fit.truth, problem.sizes

    def extended(name: str, values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0), (0, sizes[name] - values.shape[1])])

    labels = [_labels(problem, name) for name in names]
    if pooled:
        pairs = [
            (n, one) for n, at in zip(names, labels, strict=True) for one in np.unique(at[pooled])
        ]
        names, labels = [name for name, _ in pairs], [np.array([one]) for _, one in pairs]
    joint = _covariances(fit, names, labels)
    deviations = np.sqrt(np.einsum("jjn->jn", joint))
    responses, entries = truth.responses(truth.moves(root)), Vector()
    for k, name in enumerate(names):
        entries.setdefault(name, np.zeros((root.shape[1] + len(names), sizes[name])))
        if name in responses:
            entries[name][: root.shape[1]] = extended(name, responses[name][:, 0])
        entries[name][root.shape[1] + k, labels[k]] = deviations[k]
    correlations = np.nan_to_num(joint / (deviations[:, None] * deviations), posinf=0, neginf=0)
    values: Vector = {name: extended(name, truth.values[name]) for name in names}
    moves = Moves(np.pad(root, [(0, 0), (0, len(names))]), entries, correlations)
    return given_groups(problem, values), moves


def _labels(problem: Problem, name: str) -> np.ndarray:
    """The entry that each sample reads. Of several draws that all rows share, the first."""
    codes = problem.layout.codes.get(label_variable(problem.spec.by_label[name]), 0)
    return np.broadcast_to(codes, problem.length)


def _covariances(fit: Estimates, names: list[str], labels: list[np.ndarray]) -> np.ndarray:
    """(variables, variables, samples), were θ known."""
    inner, size = fit.truth.inner, len(labels[0])
    root, fitted = inner.linearisation.root, inner.problem
    is_new = np.array([at >= fitted.sizes[name] for name, at in zip(names, labels, strict=True)])
    reads = [
        Stencil(
            [Piece("", name, np.arange(size), at * ~new, size, 1.0 * ~new[None])],
            {**root.sizes, "": size},
        )
        @ root
        for name, at, new in zip(names, labels, is_new, strict=True)
    ]
    found = iter(covariances(inner.system, [(a, b) for a in reads for b in reads]))
    joint = np.array([[next(found)[0] + np.zeros(size) for _ in names] for _ in names])
    terms = fitted.spec.noise_numbers
    priors = [root.rows_in([error_key(terms[name])] if name in terms else []) for name in names]
    for j, k in np.ndindex(len(names), len(names)):
        if fitted.spec.by_label[names[j]] == fitted.spec.by_label[names[k]]:
            tie = (priors[j] @ priors[k].T).row_sums().values()
            joint[j, k] += is_new[j] * (labels[j] == labels[k]) * sum(each.mean() for each in tie)
    return fit.uncertainty.scale[0] * joint
