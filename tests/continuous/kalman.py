"""The exact likelihood of a linear stochastic differential equation, read at any times."""

import numpy as np
from scipy.linalg import expm


def transition(A, Q, h):
    """The matrix and the covariance of a step, from one exponential (Van Loan, 1978)."""
    n = len(A)
    blocks = expm(np.block([[-A, Q], [np.zeros((n, n)), A.T]]) * h)
    return blocks[n:, n:].T, blocks[n:, n:].T @ blocks[:n, n:]


def filtered(A, Q, level, first, times, readings):
    """The log-likelihood, and the mean and variance of the first state before each reading."""
    x, P, total, before = np.array(first, float), np.zeros(A.shape), 0.0, []
    for h, y in zip(np.diff(times, prepend=0), readings, strict=True):
        F, W = transition(A, Q, h)
        x, P = F @ x, F @ P @ F.T + W
        before.append((x[0], P[0, 0]))
        if not np.isnan(y):
            miss, S = y - x[0], P[0, 0] + level**2
            total -= (np.log(2 * np.pi * S) + miss**2 / S) / 2
            x, P = x + P[0] * miss / S, P - np.outer(P[0], P[0]) / S
    return total, *np.transpose(before)


def drawn(A, Q, level, first, times, rng):
    x, found = np.array(first, float), []
    for h in np.diff(times, prepend=0):
        F, W = transition(A, Q, h)
        found.append((x := rng.multivariate_normal(F @ x, W))[0])
    return rng.normal(found, level)
