"""The criteria: each is the XLS cost, on some version of the problem, plus terms free of the data.

A term maps a Frame to its value and to half its gradient in θ. A term with no value makes the
criterion a set of equations to solve, with nothing to minimise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.estimation.frame import Frame
from xlsmodel.estimation.recursion import Recursion
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.problem.opening import opening_alone
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.unstructured import unstructured

Term = Callable[[Frame], tuple[Any, np.ndarray]]


def noise_determinant(frame: Frame) -> tuple[Any, np.ndarray]:
    """log det Γ; with gaps, that of the system in which they are explicit."""
    system = frame.system
    changes = [system.variation(change @ frame.root) for change in frame.mixed]
    return system.factor.log_determinant(), traces(system.factor, changes, len(frame.phi))


def output_determinant(frame: Frame) -> tuple[Any, np.ndarray]:
    """−2 log abs(det Ty), the Jacobian of the map from equation errors to outputs."""
    value, gradient = Recursion(frame).log_determinant()
    return -2 * value, -gradient


def diffuse_determinant(frame: Frame) -> tuple[Any, np.ndarray]:
    """The sum of those two, which a likelihood with diffuse initial entries adds to the cost."""
    value, gradient = map(np.add, noise_determinant(frame), output_determinant(frame))
    return value, gradient


def opening_determinant(frame: Frame) -> tuple[Any, np.ndarray]:
    """−log det X'X, where X is how the opening of each record responds to its initial entries.

    The diffuse one holds +log det X'Σ⁻¹X over the whole record. Alone, that depends on the units
    of a latent state, and has no lower bound where an unmeasured entry loses its effect.
    """
    if not frame.problem.opening:
        return 0.0, np.zeros((len(frame.phi), frame.count))
    alone = Frame(opening_alone(frame.problem), frame.phi[:, : frame.count])
    value, gradient = diffuse_determinant(alone)
    spreads = (piece.values for piece in alone.measured_root.pieces)
    return sum(np.log(np.where(own > 0, own**2, 1.0)).sum(-1) for own in spreads) - value, -gradient


def bias(frame: Frame) -> tuple[Any, np.ndarray]:
    """−b, where b is the mean of the XLS gradient J'λ at the true parameters."""
    recursion = Recursion(frame)
    factor = recursion.joint()
    gradient = traces(factor, recursion.couplings, len(frame.phi))
    # Ty is numerically singular when the recursion explodes, and b with it.
    exploded = sum(mask.any(-1) for block, mask in factor.pinned.items() if block in recursion.made)
    return 0.0, np.where(np.reshape(exploded, (-1, 1)), np.nan, gradient)


def traces(factor: Any, directions: list[Stencil], members: int) -> np.ndarray:
    found = np.zeros((members, len(directions)))
    for k, direction in enumerate(directions):
        found[:, k] = factor.trace(direction)
    return found


def _as_given(problem: Problem) -> Problem:
    return problem


class Criterion(NamedTuple):
    """``view`` gives the problem that the criterion sees.

    ``has_value`` says whether the terms are the gradient of something, and ``is_likelihood``
    whether that also holds in the noise levels. Other criteria estimate those with the degrees of
    freedom that θ takes allowed for.
    """

    name: str
    title: str
    terms: tuple[Term, ...] = ()
    view: Callable[[Problem], Problem] = _as_given
    has_value: bool = True
    is_likelihood: bool = False

    def added(self, frame: Frame) -> tuple[Any, np.ndarray]:
        """The sum of the terms.

        Where they remove a bias, they shrink as a robust loss weakens the pull of the equation
        errors that cause it. That is exact for exact and complete data with normal errors.
        """
        value, gradient = np.zeros(len(frame.phi)), np.zeros((len(frame.phi), frame.count))
        for term in self.terms:
            own, slope = term(frame)
            value, gradient = value + own, gradient + slope
        noise, share = frame.problem.noise, 1.0
        if noise.losses and (self.is_likelihood or not self.has_value):
            blocks = (p.column for p in noise.root.rows_in(frame.problem.layout.errors).pieces)
            share = min(
                (noise.losses[b].normal_slope for b in blocks if b in noise.losses), default=1
            )
        return share * value, share * gradient


def _exact_data(problem: Problem) -> Problem:
    return problem.with_noise(problem.noise.only(problem.layout.errors.__contains__))


def _exact_equations(problem: Problem) -> Problem:
    return problem.with_noise(problem.noise.only(problem.spec.variable_set.__contains__))


def _unstructured(problem: Problem) -> Problem:
    return unstructured(_exact_equations(problem))


CRITERIA = {
    criterion.name: criterion
    for criterion in (
        Criterion("xls", "extended least squares"),
        Criterion("ls", "least squares", view=_exact_data),
        Criterion("stls", "structured total least squares", view=_exact_equations),
        Criterion("tls", "total least squares", view=_unstructured),
        Criterion("jmap", "joint MAP-ML", (output_determinant,)),
        Criterion(
            "ml",
            "maximum likelihood",
            (diffuse_determinant, opening_determinant),
            is_likelihood=True,
        ),
        Criterion("debiased", "XLS with its bias removed", (bias,), has_value=False),
    )
}
