"""Dense algebra on stacks of small matrices, in which one bad member spoils no other."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from operator import add

import numpy as np
from scipy.linalg import lapack


def every(mask: np.ndarray) -> bool:
    """``mask.all()``, at a fifth of its cost for a few entries."""
    return 0 not in mask.tobytes()


def some(mask: np.ndarray) -> bool:
    return 1 in mask.tobytes()


def norm(vectors: np.ndarray, axis: int = -1) -> np.ndarray:
    """Euclidean lengths, even where their squares would leave double precision."""
    return np.hypot.reduce(vectors, axis, initial=0.0)


def apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its vector."""
    return np.vecdot(matrices, vectors[:, None])


def congruent(matrices: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """B' A B for each member."""
    return bases.mT @ matrices @ bases


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return matrices.diagonal(axis1=-2, axis2=-1)


def embed(vectors: np.ndarray) -> np.ndarray:
    """Diagonal matrices."""
    return vectors[:, None] * identities(1, vectors.shape[-1])


def padded(values: np.ndarray, *more: int) -> np.ndarray:
    """With so many more zeros at the end of each last axis, at a tenth of ``np.pad``'s cost."""
    kept = values.shape[-len(more) :]
    found = np.zeros((*values.shape[: -len(more)], *map(add, kept, more)), values.dtype)
    found[tuple(map(slice, values.shape))] = values
    return found


def inverse_root(matrices: np.ndarray) -> np.ndarray:
    """The upper triangular W with W' A W = I; NaN for a member that is not positive definite."""
    members, size, _ = matrices.shape
    if members == 1 and size:  # numpy's wrappers would take ten times as long as the work
        root, failure = lapack.dpotrf(matrices[0])
        return (root * np.nan if failure else lapack.dtrtri(root)[0])[None]
    if members <= 8 or size > 12:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.inv(np.linalg.cholesky(matrices, upper=True))
    # numpy calls LAPACK once a member, and fails as a whole. Eliminating across them does neither.
    work = np.empty((size, 2 * size, members))
    work[:, :size], work[:, size:] = matrices.transpose(1, 2, 0), np.eye(size)[:, :, None]
    for k in range(size):
        work[k] /= np.sqrt(np.where(work[k, k] > 0, work[k, k], np.nan))
        work[k + 1 :] -= work[k, k + 1 : size, None] * work[k]
    return np.ascontiguousarray(work[:, size:].transpose(2, 1, 0))


def solve_definite(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each A⁻¹b; NaN for a member that is not positive definite."""
    if len(vectors) == 1 and vectors.size:
        _, solved, failure = lapack.dposv(matrices[0], vectors.T)
        return solved.T * np.nan if failure else solved.T
    root = inverse_root(matrices)
    return apply(root, apply(root.mT, vectors))


def tamed(matrices: np.ndarray) -> np.ndarray:
    """The matrices, with the identity for any that LAPACK would refuse as not finite."""
    finite = np.isfinite(matrices).all((-2, -1), keepdims=True)
    return matrices if finite.all() else np.where(finite, matrices, np.eye(*matrices.shape[-2:]))


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Each inverse; NaN for a singular member."""
    if len(matrices) == 1 and matrices.size:
        *_, inverted, failure = lapack.dgesv(matrices[0], identities(1, matrices.shape[1])[0])
        return np.ascontiguousarray(inverted * np.nan if failure else inverted)[None]
    regular = np.abs(np.linalg.slogdet(matrices).sign)[:, None, None] == 1
    safe = np.where(regular, matrices, np.eye(matrices.shape[-1]))
    return np.where(regular, np.linalg.inv(safe), np.nan)


def projector(normals: np.ndarray) -> np.ndarray:
    """The orthogonal projector on what is normal to all the rows, some of which may be zero."""
    lengths = norm(normals)[..., None]
    _, strengths, rows = np.linalg.svd(tamed(normals / np.where(lengths > 0, lengths, 1.0)), False)
    rows = rows * (strengths > 1e-13)[..., None]
    return np.eye(normals.shape[-1]) - rows.mT @ rows


def confined(matrices: np.ndarray, projectors: np.ndarray) -> np.ndarray:
    """The matrices within the range of the projectors, and the identity across it."""
    return congruent(matrices, projectors) + (identities(1, matrices.shape[-1]) - projectors)


@lru_cache(maxsize=32)
def identities(members: int, size: int) -> np.ndarray:
    return np.broadcast_to(np.eye(size), (members, size, size))


@lru_cache(maxsize=32)
def zeros(shape: int | tuple[int, ...], dtype: type = float) -> np.ndarray:
    """An array that cannot be written to, and so is made once."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """R with R R' = covariance, which may be singular and in mixed units."""
    sizes = np.sqrt(np.maximum(diagonal(covariance), 0.0))
    sizes = np.where(sizes > 0, sizes, 1.0)[..., None]
    strengths, directions = np.linalg.eigh(np.nan_to_num(covariance / (sizes * sizes.mT)))
    return sizes * directions * np.sqrt(np.maximum(strengths, 0.0))[..., None, :]


def triangular_root(roots: np.ndarray) -> np.ndarray:
    """The square, lower triangular L with L L' = R R', for matrices R that are wide or square."""
    return np.asarray(np.linalg.qr(roots.mT, "r")).mT
