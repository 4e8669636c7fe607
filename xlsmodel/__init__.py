"""Fit models whose equations and measurements are both imperfect."""

from xlsmodel import linear, models
from xlsmodel.comparison.fitting import compare
from xlsmodel.errors import (
    ConvergenceError,
    DataError,
    IdentifiabilityError,
    InfeasibleError,
    ModelError,
    NotPseudoLinearError,
    XLSError,
)
from xlsmodel.estimation.solvers.acm import ACM
from xlsmodel.estimation.solvers.convex import Convex
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.model import Model
from xlsmodel.problem.costs import L1, Huber
from xlsmodel.problem.formula_loss import Loss
from xlsmodel.problem.student import StudentT
from xlsmodel.problem.uncertainties import ESTIMATE, Poisson, Relative, Weights
from xlsmodel.results.fit import Fit
from xlsmodel.studies.monte_carlo import monte_carlo

__all__ = [
    "ACM",
    "ESTIMATE",
    "L1",
    "ConvergenceError",
    "Convex",
    "DataError",
    "Fit",
    "Huber",
    "IdentifiabilityError",
    "InfeasibleError",
    "Loss",
    "Model",
    "ModelError",
    "Newton",
    "NotPseudoLinearError",
    "Poisson",
    "Relative",
    "StudentT",
    "Weights",
    "XLSError",
    "compare",
    "linear",
    "models",
    "monte_carlo",
]
