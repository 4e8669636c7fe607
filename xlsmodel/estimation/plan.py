"""Every decision about how an objective is evaluated, searched and reported, made once."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from xlsmodel.blocks import Kind, is_kind
from xlsmodel.estimation.criteria import Criterion
from xlsmodel.estimation.inner.compiled import CompiledRow, compiled_rows
from xlsmodel.estimation.inner.coupled import CoupledRows
from xlsmodel.estimation.inner.independent import IndependentRows
from xlsmodel.estimation.inner.sums import Evaluator
from xlsmodel.estimation.terms.base import Term, Weighted
from xlsmodel.estimation.terms.levels import Definite, ExpectedSquares
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.structure import Structure
from xlsmodel.symbolic.kernel import Kernel


class Start(Enum):
    """The strategies of the search, which ``starts.search`` explains."""

    SAMPLE = auto()
    GIVEN = auto()
    NEARBY = auto()
    CONVEX = auto()
    GUIDE = auto()
    GLANCE = auto()
    FIRST = auto()
    FURTHER = auto()
    GROUPS = auto()
    LEFTOVERS = auto()
    BRANCHES = auto()
    INVERTIBLE = auto()
    FORWARDS = auto()


class Guess(Enum):
    """Where the first starts come from, which ``starts.candidates`` explains."""

    SURVEY = auto()  # θ enters nonlinearly
    LATENT = auto()  # it multiplies what nobody measured
    TOTAL = auto()  # it multiplies the noisy samples of a recursion
    REGRESSION = auto()


class Covariance(Enum):
    """Where the variance of the gradient, the middle of the sandwich, comes from."""

    INFORMATION = auto()  # the curvature itself, as for a likelihood
    EXPECTED = auto()  # the stated law of the errors
    OBSERVED = auto()  # the residuals, since a robust fit trusts no law
    FISHER = auto()  # the metric, which also stands for the curvature
    SCORES = auto()  # the evaluator, which then also gives the whole of the equations


@dataclass(frozen=True, eq=False)
class Plan:
    """It depends on the model, the kind of errors and the criterion, and on no number.

    Attributes
    ----------
    count, levels
        φ holds so many free parameters, and then so many unknown variances.
    has_scale
        Whether one unknown variance scales all errors, and follows from the cost.
    rows
        The compiled equations, where the rows are independent; otherwise None.
    terms
        What the criterion adds to the cost, apart from the term for the levels.
    is_nonlinear
        For each entry of φ, zero if it is among the parameters that enter linearly, or else one.
    is_plain
        Whether the objective is the cost and nothing more.
    has_value
        Whether the gradient is that of the value, or else only a set of equations.
    is_robust
        Whether some errors have a loss.
    is_direct
        Whether an evaluation is one linear solve, and the first start nearly always suffices.
    is_reml
        Whether the levels allow for the degrees of freedom that θ takes.
    reads_solution
        Whether the terms change with the true values, so that each needs an inner solution.
    """

    count: int
    levels: int
    has_scale: bool
    rows: tuple[CompiledRow, ...] | None
    terms: tuple[Term, ...]
    is_nonlinear: np.ndarray
    is_plain: bool
    has_value: bool
    is_robust: bool
    is_direct: bool
    is_reml: bool
    reads_solution: bool
    covariance: Covariance
    guess: Guess
    starts: tuple[Start, ...]

    @property
    def size(self) -> int:
        """The length of φ."""
        return self.count + self.levels

    @property
    def is_chi_square(self) -> bool:
        """Whether the cost follows χ², as it does for normal errors of given sizes."""
        return not (self.levels or self.has_scale or self.is_robust)

    def with_levels(self, absorbed: np.ndarray | float) -> tuple[Term, ...]:
        """The terms, and those for any levels, of which fitting θ has ``absorbed`` so much."""
        if not self.levels:
            return self.terms
        is_covered = any(term.covers_levels for term in self.terms)
        return (*self.terms, Definite(), *[ExpectedSquares(absorbed)] * (not is_covered))

    @property
    def all_terms(self) -> tuple[Term, ...]:
        return self.with_levels(0.0)

    def evaluator(self, problem: Problem) -> Evaluator:
        if self.rows is not None:
            return IndependentRows(problem, self.rows)
        return CoupledRows(problem, self.is_reml, self.all_terms if self.reads_solution else ())


@lru_cache(maxsize=256)
def make_plan(structure: Structure, criterion: Criterion, has_levels: bool) -> Plan:
    kernel, is_robust = structure.kernel, structure.is_robust
    count, levels = len(kernel.free), structure.levels * has_levels
    is_plain = not (criterion.terms or levels)
    is_information = criterion.is_likelihood and not is_robust
    has_value = criterion.has_value and (is_plain or kernel.linear_in_data or is_information)
    has_value &= is_information or not levels
    reads_solution = not is_plain and (
        not kernel.linear_in_data
        or (is_robust and levels > 0)
        or any(term.reads_solution for term in criterion.terms)
    )
    covariance = Covariance.OBSERVED if is_robust else Covariance.EXPECTED
    if structure.losses and not is_robust:
        covariance = Covariance.FISHER if is_plain else Covariance.OBSERVED
    guess = _guess(structure)
    return Plan(
        count=count,
        levels=levels,
        has_scale=structure.levels > levels,
        rows=None if levels or reads_solution else compiled_rows(structure),
        terms=_terms(structure, criterion),
        is_nonlinear=1.0 * ~np.isin(np.arange(count + levels), kernel.linear_parameters()),
        is_plain=is_plain,
        has_value=has_value,
        is_robust=is_robust,
        is_direct=is_plain
        and kernel.is_pseudo_linear
        and not structure.losses
        and guess is not Guess.LATENT,
        is_reml=bool(levels and count and not criterion.is_likelihood),
        reads_solution=reads_solution,
        covariance=Covariance.INFORMATION if is_information else covariance,
        guess=guess,
        starts=_starts(structure, criterion, is_plain, has_value),
    )


def _terms(structure: Structure, criterion: Criterion) -> tuple[Term, ...]:
    """Terms that remove a bias shrink as a robust loss weakens the equation errors that cause it.

    That is exact for exact and complete data with normal errors.
    """
    if not structure.equation_losses or (criterion.has_value and not criterion.is_likelihood):
        return criterion.terms
    share = structure.error_share
    return tuple(Weighted(term, share) if term.is_weighted else term for term in criterion.terms)


def _guess(structure: Structure) -> Guess:
    kernel, spec = structure.kernel, structure.kernel.spec
    if not kernel.linear_in_parameters:
        return Guess.SURVEY
    if spec.latent:
        return Guess.LATENT
    noisy = {moved for moved, source, _ in structure.sparsity if not is_kind(source, Kind.GAP)}
    return Guess.TOTAL if spec.rows_overlap and kernel.coupled & noisy else Guess.REGRESSION


def _is_curve(kernel: Kernel) -> bool:
    """Whether it is one static equation, nonlinear in θ, that gives its output from one input."""
    spec = kernel.spec
    if kernel.linear_in_parameters or len(spec.equations) > 1 or spec.doubt or spec.latent:
        return False
    return len(spec.equations[0].slots) == len(spec.variables) == 2 and not spec.is_free_form


def _starts(
    structure: Structure, criterion: Criterion, is_plain: bool, has_value: bool
) -> tuple[Start, ...]:
    kernel = structure.kernel
    is_one_step = is_plain and kernel.is_pseudo_linear and not (structure.losses or kernel.coupled)
    # Far from its answer, Laplace's likelihood is slow and has no meaning.
    can_scatter = has_value and (is_plain or kernel.linear_in_data)
    is_filter = kernel.spec.is_lagged and kernel.linear_in_data and bool(kernel.coupled)
    is_driven = is_filter and bool(kernel.spec.inputs)
    applies = {
        Start.SAMPLE: not is_one_step,
        Start.GIVEN: bool(kernel.free),
        Start.NEARBY: not kernel.linear_in_parameters,
        Start.CONVEX: not all(loss.is_convex for loss in structure.losses),
        Start.GUIDE: not has_value,
        Start.GLANCE: is_plain and not structure.losses and _is_curve(kernel),
        Start.FIRST: True,
        Start.FURTHER: can_scatter and kernel.linear_in_parameters and bool(kernel.coupled),
        Start.GROUPS: bool(kernel.spec.groups.of) and not kernel.linear_in_parameters,
        Start.LEFTOVERS: not (kernel.linear_in_parameters or kernel.spec.latent),
        Start.BRANCHES: is_plain and bool(kernel.free) and not kernel.linear_in_data,
        Start.INVERTIBLE: has_value and is_filter and bool(kernel.spec.latent),
        Start.FORWARDS: has_value and is_driven and not criterion.is_literal,
    }
    return tuple(start for start in Start if applies[start])
