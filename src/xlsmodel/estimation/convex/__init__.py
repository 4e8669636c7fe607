"""The solvers that build their steps with cvxpy."""

from xlsmodel.estimation.acm import ACM as ConvexACM
from xlsmodel.estimation.newton import Newton as Convex
