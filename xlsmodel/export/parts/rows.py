"""One static equation that is linear in its noisy variables, whose rows have a closed form."""

from typing import Any, NamedTuple

import numpy as np

from xlsmodel.export.parts.given import EQUATIONS, columns


class Record(NamedTuple):
    readings: np.ndarray  # (rows, variables)
    variances: np.ndarray  # (the variables and then the equation, rows)
    t: np.ndarray
    surplus: int


def read(data: Any) -> Record:
    readings, sigmas = columns(data)
    rows = np.flatnonzero(~np.isnan(readings).any(0))
    if not (sigmas[:, rows] >= 0).all() or not sigmas[:, rows].any(0).all():
        raise ValueError("each row needs some error, and no sigma may be negative or missing")
    return Record(readings[:, rows].T, sigmas[:, rows] ** 2, 1.0 * rows, len(rows))


def errors(record: Record, p: np.ndarray) -> tuple[np.ndarray, ...]:
    """The residuals g / sqrt(gamma); their Jacobian J / sqrt(gamma); Z / sqrt(gamma); and S."""
    equation, variances, x = EQUATIONS[0][0], record.variances, record.readings.T.copy()
    g, in_x, _, in_xp, _ = equation(record.readings.T, p, record.t)
    gamma = variances[-1] + sum(variances[i] * d**2 for i, d in in_x.items())
    for i, d in in_x.items():
        x[i] -= variances[i] * d * g / gamma
    J, shift = np.zeros((2, len(p), len(g)))
    S = np.zeros((len(p), *x.shape))
    for k, d in equation(x, p, record.t)[2].items():
        J[k] = d
    for (i, k), d in in_xp.items():
        S[k, i] = np.sqrt(variances[i]) * d * g / gamma
        shift[k] += np.sqrt(variances[i]) * in_x[i] * S[k, i]
    root = np.sqrt(gamma)
    return g / root, (J / root).T, ((J - shift) / root).T, S.reshape(len(p), -1).T


def curvature(record: Record, p: np.ndarray) -> tuple[np.ndarray, ...]:
    """Matrices A, B and C, for which M = A'A and H = B'C."""
    _, J, Z, S = errors(record, p)
    return J, np.vstack([Z, S]), np.vstack([Z, -S])


def misfits(record: Record, p: np.ndarray) -> list[tuple[np.ndarray, dict[int, Any]]]:
    """g and its derivatives in p, at the readings of some of the rows."""
    rows = slice(None, None, 1 + record.surplus // 2000)
    g, _, in_p, *_ = EQUATIONS[0][0](record.readings[rows].T, p, record.t[rows])
    return [(g, in_p)]
