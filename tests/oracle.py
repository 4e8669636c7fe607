"""Slow, dense answers from the definitions alone. Nothing here comes from xlsmodel.

The errors are ``[g(truth, theta); x - truth] = L w`` with ``w`` white, and the XLS cost is the
least ``w'w`` that some truth allows. Everything is real, and should be of order one.
"""

import numpy as np
import scipy.linalg
import scipy.optimize


def pseudo_linear(matrices):
    """The function ``g(x, theta) = (A0 + sum(x[n] An)) [1, theta]``."""
    stack = np.array([A.toarray() if hasattr(A, "toarray") else A for A in matrices], float)
    return lambda x, theta: np.tensordot(np.r_[1, x], stack, 1) @ np.r_[1, theta]


def jacobian(function, point):
    """Exact to rounding, by a complex step, so ``function`` must be analytic."""
    steps = 1e-30j * np.eye(len(point))
    columns = [np.imag(function(point + step)) * 1e30 for step in steps]
    return np.reshape(columns, (len(point), len(function(point)))).T


def square(cov, size):
    """A variance, a diagonal or a matrix, as a matrix."""
    cov = np.asarray(cov, float)
    return cov if cov.ndim == 2 else np.diag(np.broadcast_to(cov, size))


def root(cov):
    values, vectors = np.linalg.eigh(cov)
    kept = values > 1e-14 * values.max(initial=0)
    return vectors[:, kept] * np.sqrt(values[kept])


def pinv(matrix):
    return np.linalg.pinv(matrix, rtol=1e-12)


class Problem:
    """Equations ``g``, a function or the list A0..AN, and measurements ``x`` with NaN for gaps.

    ``cov_x`` and ``cov_g`` are variances, diagonals or matrices, with zeros for what is exact.
    ``joint`` is the covariance of ``[g; x - truth]``, in place of both.
    """

    def __init__(self, g, x, cov_x=0.0, cov_g=0.0, joint=None):
        self.g = g if callable(g) else pseudo_linear(g)
        self.x = np.array(x, float)
        self.free = np.isnan(self.x)
        self.cov_x, self.cov_g, self.joint = cov_x, cov_g, joint

    def cost(self, theta):
        errors = self._project(theta)[0]
        return errors @ errors

    def presumed(self, theta):
        """The best true values at ``theta``; NaN where nothing determines one."""
        _, truth, T, _ = self._project(theta)
        blind = scipy.linalg.null_space(T[:, self.free])
        truth[np.flatnonzero(self.free)[np.linalg.norm(blind, axis=1) > 1e-8]] = np.nan
        return truth

    def minimise(self, start):
        """The local minimiser of the cost that is reached from ``start``."""
        return scipy.optimize.least_squares(
            lambda theta: self._project(theta)[0],
            np.array(start, float),
            jac="3-point",
            x_scale="jac",
            ftol=None,
            xtol=1e-12,
            gtol=1e-13,
        ).x

    def dof(self, theta):
        _, _, T, spread = self._project(theta)
        known = np.linalg.matrix_rank(np.hstack([T[:, self.free], T @ spread[1], spread[0]]))
        taken = np.linalg.matrix_rank(T[:, self.free]) if self.free.any() else 0
        return known - taken - len(theta)

    def presumed_cov(self, theta):
        """The covariance of ``presumed - truth`` if ``theta`` is known."""
        return self._error_cov(theta, estimated=False)

    def linearized_cov(self, theta):
        """The Gauss-Newton covariances of the estimate and of ``presumed - truth``."""
        cov, n = self._error_cov(theta, estimated=True), len(self.x)
        return cov[n:, n:], cov[:n, :n]

    def _error_cov(self, theta, estimated):
        theta = np.array(theta, float)
        _, truth, T, (Lg, Lx) = self._project(theta)
        J = jacobian(lambda value: self.g(truth, value), theta)[:, : len(theta) * estimated]
        M, unknown = T @ Lx + Lg, np.hstack([T[:, self.free], J])
        checked = scipy.linalg.null_space(unknown.T).T @ M
        unnoticed = np.eye(M.shape[1]) - pinv(checked) @ checked
        effect = np.vstack([Lx, np.zeros((J.shape[1], M.shape[1]))])
        effect[np.r_[self.free, np.ones(J.shape[1], bool)]] = -pinv(unknown) @ M
        return effect @ unnoticed @ effect.T

    def _spread(self, rows):
        joint = self.joint
        if joint is None:
            joint = scipy.linalg.block_diag(
                square(self.cov_g, rows), square(self.cov_x, len(self.x))
            )
        used = np.r_[np.ones(rows, bool), ~self.free]
        L = root(np.where(np.outer(used, used), joint, 0))
        return L[:rows], L[rows:]

    def _project(self, theta):
        """Linearise at the truth and solve, until the truth settles."""
        theta = np.array(theta, float)
        measured = np.where(self.free, 0, self.x)
        truth = np.where(self.free, 1, self.x)
        Lg, Lx = self._spread(len(self.g(truth, theta)))
        for _ in range(500):
            T = jacobian(lambda value: self.g(value, theta), truth)
            misfit = self.g(truth, theta) + T @ (measured - truth)
            M, checks = T @ Lx + Lg, scipy.linalg.null_space(T[:, self.free].T).T
            errors = pinv(checks @ M) @ checks @ misfit
            previous, truth = truth, measured - Lx @ errors
            truth[self.free] = pinv(T[:, self.free]) @ (M @ errors - misfit)
            if np.allclose(truth, previous, rtol=1e-11, atol=1e-11):
                if not np.allclose(self.g(truth, theta), Lg @ errors, atol=1e-6):
                    raise ArithmeticError("The exact equations contradict each other.")
                return errors, truth, T, (Lg, Lx)
        raise ArithmeticError("The presumed values did not settle.")


def loglike(a, y, sigma, equation_sigma, drive=0.0):
    """The Gaussian log-likelihood of noisy measurements ``y``, NaN for gaps, of a recursion.

    The recursion is ``z[t] = a[0] z[t-1] + ... + a[p-1] z[t-p] + drive[t] + e[t]`` from ``t = p``.
    Its first p samples are diffuse, and log 2π counts once for each measurement.
    """
    y, p = np.array(y, float), len(a)
    n, seen = len(y), ~np.isnan(y)
    recursion = np.eye(n)
    for lag, coefficient in enumerate(a, 1):
        recursion[p:] -= coefficient * np.eye(n, k=-lag)[p:]
    response = np.linalg.inv(recursion)[seen]
    diffuse, driven = response[:, :p], response[:, p:]
    cov = equation_sigma**2 * driven @ driven.T + square(np.square(sigma), n)[np.ix_(seen, seen)]
    contrasts = scipy.linalg.null_space(diffuse.T).T
    values = contrasts @ (y[seen] - driven @ np.broadcast_to(drive, n)[p:])
    cov = contrasts @ cov @ contrasts.T
    volume = np.linalg.slogdet(cov).logabsdet + np.linalg.slogdet(diffuse.T @ diffuse).logabsdet
    return -(seen.sum() * np.log(2 * np.pi) + volume + values @ np.linalg.solve(cov, values)) / 2
