"""The solvers that build their steps with cvxpy, which is imported only when one of them runs."""

from xlsmodel.estimation.solvers.convex.solvers import Convex, ConvexACM, with_signals

__all__ = ["Convex", "ConvexACM", "with_signals"]
