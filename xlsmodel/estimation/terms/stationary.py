"""The likelihood of a recursion that starts in its stationary law."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.errors import listed
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.terms.base import Term
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stationary import refusal


@dataclass(frozen=True)
class MovingPrior(Term):
    """What the other gradients miss, as they hold the prior on the initial entries still.

    With X the columns of T for those entries, f = X'λ and W = X'PX, a change in their mean and
    covariance adds 2 f'dμ + tr((W − ff') dΣ). The value is zero, or NaN if there is no such law.
    """

    reads_solution = True

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        start, T = inner.linearisation.start, inner.linearisation.data_jacobian
        assert start is not None
        law, entries, positions = start.law, start.entries, np.array(start.positions)
        # Records are independent, so one column serves the same entry of them all.
        shape = len(entries), len(law.level), inner.problem.length
        units: Vector = {name: np.zeros(shape) for name in dict(entries)}
        for k, (name, places) in enumerate(entries):
            units[name][k, :, places] = 1.0

        def at_entries(multipliers: Vector) -> np.ndarray:
            forces = T.columns_in(units).T(multipliers)
            return np.stack([forces[name][..., places] for name, places in entries], -1)

        force, stiffness = np.zeros(law.companion.shape[:3]), np.zeros(law.companion.shape)
        force[..., positions] = at_entries(inner.multipliers)
        weights = at_entries(inner.system.solve(T(units)).multipliers)
        stiffness[..., positions[:, None], positions] = np.moveaxis(weights, 0, -1)
        gradient = law.gradient(force, stiffness - force[..., None] * force[:, :, None])
        found = np.column_stack([np.zeros(len(gradient)), gradient])
        return np.where(law.is_stable.all(-1, keepdims=True), found, np.nan)


def require_likelihood(
    problem: Problem, options: Options, constraints: Constraints, solver: str
) -> None:
    """Refuse a stationary start for a fit that is not one of a Gaussian likelihood."""
    noise, errors = problem.noise, problem.layout.errors
    if options.criterion not in ("auto", "ml"):
        raise refusal(
            f'is part of a likelihood, which criterion="{options.criterion}" is not',
            "Leave one of the two out.",
        )
    if solver == "acm":
        raise refusal(
            "is part of a likelihood, and ACM minimises the XLS cost", "Use Newton's method."
        )
    if inputs := sorted(
        problem.kernel.roles.uncertain - problem.spec.outputs - problem.spec.by_label.keys()
    ):
        raise refusal(
            f"is part of a likelihood, for which {listed(inputs)} must be exact and complete"
        )
    if noise.losses or options.weights is not None:
        raise refusal("needs normal errors of stated sizes, and so no loss and no weights")
    if not noise.noisy & errors.keys():
        raise refusal(
            "needs equation errors, without which the recursion comes to rest",
            "Give equation_sigma, or leave initial out.",
        )
    if not all(isinstance(p.i, int) and p.i == p.j for p in noise.root.rows_in(errors).pieces):
        raise refusal("needs equation errors that are independent from one sample to the next")
    if constraints.signals:
        raise refusal("does not go with constraints or penalties on true values")
