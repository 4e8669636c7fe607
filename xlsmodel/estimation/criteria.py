"""The criteria: each is the XLS cost, on some version of the problem, plus a list of terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from xlsmodel.estimation.terms.base import Term
from xlsmodel.estimation.terms.bias import Bias
from xlsmodel.estimation.terms.counts import CountBias
from xlsmodel.estimation.terms.determinants import NoiseDeterminant, OutputDeterminant
from xlsmodel.estimation.terms.diffuse import DiffuseStart
from xlsmodel.estimation.terms.laplace import Laplace, TemperedLaplace
from xlsmodel.estimation.terms.limits import Censoring
from xlsmodel.estimation.terms.mixed_counts import CountLaplace, CountQuadrature
from xlsmodel.estimation.terms.stationary import MovingPrior
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.unstructured import unstructured


def _as_given(problem: Problem) -> Problem:
    return problem


@dataclass(frozen=True, eq=False)
class Criterion:
    """``view`` gives the problem that the criterion sees.

    A likelihood is minimised in the noise levels too. Other criteria estimate those by REML, which
    allows for the degrees of freedom that θ takes. One that the user named ``is_literal``: its
    lowest minimum is the answer, whether or not that makes a sound model.
    """

    name: str
    title: str
    terms: tuple[Term, ...] = ()
    view: Callable[[Problem], Problem] = _as_given
    is_likelihood: bool = False
    is_literal: bool = False

    @property
    def has_value(self) -> bool:
        return all(term.has_value for term in self.terms)


def _exact_data(problem: Problem) -> Problem:
    return problem.with_noise(problem.noise.only(problem.layout.errors.__contains__))


def _exact_equations(problem: Problem) -> Problem:
    return problem.with_noise(problem.noise.only(problem.spec.variable_set.__contains__))


def _unstructured(problem: Problem) -> Problem:
    return unstructured(_exact_equations(problem))


@lru_cache(maxsize=32)
def debiased(*terms: Term) -> Criterion:
    """The XLS equations, less these parts of their mean."""
    return Criterion("debiased", "XLS with its bias removed", terms)


CRITERIA = {
    criterion.name: criterion
    for criterion in (
        Criterion("xls", "extended least squares"),
        Criterion("ls", "least squares", view=_exact_data),
        Criterion("stls", "structured total least squares", view=_exact_equations),
        Criterion("tls", "total least squares", view=_unstructured),
        Criterion("jmap", "joint MAP-ML", (OutputDeterminant(),)),
        Criterion(
            "ml",
            "maximum likelihood",
            (NoiseDeterminant(), OutputDeterminant(), DiffuseStart()),
            is_likelihood=True,
        ),
        debiased(Bias()),
    )
}
_STATIONARY = replace(CRITERIA["ml"], terms=(*CRITERIA["ml"].terms, MovingPrior()))
LIMITS = replace(
    CRITERIA["ml"],
    title="maximum likelihood with limits",
    terms=(*CRITERIA["ml"].terms, Censoring()),
)
# The cost of counts is their deviance, which needs no term to make it a likelihood.
COUNTS = Criterion("ml", "maximum likelihood of counts")
MIXED_COUNTS = Criterion(
    "ml",
    "maximum likelihood of counts, after Laplace",
    (CountLaplace(), DiffuseStart()),
    is_likelihood=True,
)
SCATTERED_COUNTS = replace(COUNTS, terms=(CountQuadrature(),), is_likelihood=True)
DEBIASED_COUNTS = Criterion("debiased", "the likelihood of counts, less its bias", (CountBias(),))
LAPLACE, TEMPERED_LAPLACE = (
    Criterion("ml", "maximum likelihood, after Laplace", (term, DiffuseStart()), is_likelihood=True)
    for term in (Laplace(), TemperedLaplace())
)


@lru_cache(maxsize=32)
def literal(criterion: Criterion) -> Criterion:
    return replace(criterion, is_literal=True)


def likelihood(problem: Problem) -> Criterion:
    """It is exact where the equations are linear in their uncertain variables."""
    if problem.is_stationary:
        return _STATIONARY
    return CRITERIA["ml"] if problem.kernel.linear_in_data else LAPLACE
