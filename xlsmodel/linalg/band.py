"""Sequential kernels on band matrices, compiled once and cached on disk.

Every array has a leading axis of members, and a NaN in one member stays in it. Indices are
unsigned in the inner loops, which spares numba's handling of negative ones. The caller
allocates the bands, because numpy asks for huge pages and numba does not.

A symmetric band is stored as a[i, d] = A[i, i - d]. A general band of half-width w is stored by
columns, with room for the fill of pivoting, as a[j, 2w + i - j] = A[i, j].
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numba
import numpy as np

from xlsmodel.linalg.compiling import compiled

if TYPE_CHECKING:
    uintp = int  # which is how it behaves in compiled code
else:
    uintp = numba.uintp

# Letting sums be reordered would vectorise the inner loops, which slows them when they are short.
_compiled = partial(compiled, fastmath={"contract"})

# A pivot this far below its column is rounding error, not information.
NEGLIGIBLE = 1e-13


@_compiled
def ldl(a: np.ndarray) -> bool:
    """Overwrite A with L and 1/D, where A = L D L'. False if A is not positive definite."""
    members, n, stored = a.shape
    scaled = np.empty(stored)
    for member in range(members):
        f = a[member]
        for i in range(uintp(n)):
            pivot, reach = f[i, 0], min(i, uintp(stored - 1))
            for done in range(reach):
                d = reach - done
                total = f[i, d]
                for k in range(done):
                    total -= scaled[reach - k] * f[i - d, done - k]
                scaled[d] = total
                f[i, d] = total * f[i - d, 0]
                pivot -= total * f[i, d]
            if pivot <= NEGLIGIBLE * f[i, 0] < np.inf:
                return False
            f[i, 0] = 1.0 / pivot
    return True


@_compiled
def ldl_solve(a: np.ndarray, x: np.ndarray, whiten: bool) -> None:
    """Overwrite x (columns, members, n) with A⁻¹x, or if ``whiten`` with D^-½ L⁻¹x.

    If the factor has fewer than n rows, its last one repeats. The band must not be diagonal.
    """
    columns, members, n = x.shape
    one, last, width = uintp(1), uintp(a.shape[1] - 1), uintp(a.shape[2] - 1)
    for member in range(members):
        f = a[member % len(a)]
        for column in range(0, columns, 2):
            # A recurrence waits for its last result. So two run at once, and that result is
            # carried in s or t and not read back from memory.
            y, z = x[column, member], x[min(column + 1, columns - 1), member]
            s = t = 0.0
            for i in range(uintp(n)):
                row, p, q = min(i, last), y[i], z[i]
                for d in range(uintp(2), min(i, width) + one):
                    p -= f[row, d] * y[i - d]
                    q -= f[row, d] * z[i - d]
                s, t = p - f[row, 1] * s, q - f[row, 1] * t
                y[i], z[i] = s, t
            s = t = root = 0.0
            for done in range(uintp(n)):
                if whiten:
                    root = np.sqrt(f[done, 0]) if done <= last else root
                    y[done], z[done] = y[done] * root, z[done] * root
                    continue
                i = uintp(n - 1) - done
                p, q = y[i] * f[min(i, last), 0], z[i] * f[min(i, last), 0]
                for d in range(uintp(2), min(done, width) + one):
                    p -= f[min(i + d, last), d] * y[i + d]
                    q -= f[min(i + d, last), d] * z[i + d]
                s, t = p - f[min(i + one, last), 1] * s, q - f[min(i + one, last), 1] * t
                y[i], z[i] = s, t


@_compiled
def ldl_inverse(a: np.ndarray, inverse: np.ndarray) -> None:
    """Fill zeros with the band of A⁻¹, stored as A was (Takahashi's recurrence)."""
    members, n, stored = a.shape
    below, total = np.empty(stored), np.empty(stored)
    for member in range(members):
        f, z = a[member], inverse[member]
        for back in range(n):
            j = uintp(n - 1 - back)
            stop = uintp(min(back + 1, stored))
            for d in range(uintp(1), stop):
                below[d], total[d] = f[j + d, d], 0.0
            for d in range(uintp(1), stop):
                entry = z[j + d, 0] * below[d]
                for k in range(uintp(1), d):
                    entry += z[j + d, d - k] * below[k]
                    total[k] += z[j + d, d - k] * below[d]
                total[d] += entry
            diagonal = f[j, 0]
            for d in range(uintp(1), stop):
                z[j + d, d] = -total[d]
                diagonal += total[d] * below[d]
            z[j, 0] = diagonal


@_compiled
def lu(a: np.ndarray, pin: float) -> tuple[np.ndarray, np.ndarray]:
    """Overwrite A with its LU factors, by partial pivoting.

    Returns the swaps, and which pivots are deficient: their columns depend on earlier ones, and get
    ``pin`` added to the diagonal entry. For a symmetric A, solutions of consistent systems are then
    zero there and otherwise exact.
    """
    members, n, stored = a.shape
    w = stored // 3
    top = uintp(2 * w)
    swaps = np.zeros((members, n), np.int32)
    deficient = np.zeros((members, n), np.bool_)
    unit = np.empty(stored)
    for member in range(members):
        f = a[member]
        reach = 0
        for j in range(n):
            column = f[uintp(j)]
            below = uintp(min(w, n - 1 - j) + 1)
            size = 0.0
            for i in range(top):
                size = max(size, abs(column[i]))
            for attempt in range(2):
                swap = uintp(0)
                for i in range(uintp(1), below):
                    if abs(column[top + i]) > abs(column[top + swap]):
                        swap = i
                if attempt or not abs(column[top + swap]) <= NEGLIGIBLE * size:
                    break
                deficient[member, j] = True
                for i in range(stored):
                    unit[i] = pin * (i == 2 * w)
                for k in range(max(j - w, 0), j):  # replay the steps that reached row j
                    here, there = 2 * w + k - j, 2 * w + k - j + swaps[member, k]
                    unit[here], unit[there] = unit[there], unit[here]
                    for i in range(1, w + 1):
                        unit[here + i] -= f[k, 2 * w + i] * unit[here]
                for i in range(stored):
                    column[i] = unit[i] + (column[i] if i < 2 * w else 0.0)
            swaps[member, j] = swap
            reach = max(reach - 1, min(w + np.intp(swap), n - 1 - j))
            pivot = column[top + swap]
            column[top + swap] = column[top]
            column[top] = pivot
            for i in range(uintp(1), below):
                column[top + i] /= pivot
            for c in range(uintp(1), uintp(reach + 1)):
                other = f[uintp(j) + c]
                lead = other[top - c + swap]
                other[top - c + swap] = other[top - c]
                other[top - c] = lead
                if lead != 0.0:
                    for i in range(uintp(1), below):
                        other[top - c + i] -= lead * column[top + i]
    return swaps, deficient


@_compiled
def lu_solve(a: np.ndarray, swaps: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x (columns, members, n) with A⁻¹x."""
    n, w = a.shape[1], a.shape[2] // 3
    top = uintp(2 * w)
    for member in range(x.shape[1]):
        f, swap = a[member % len(a)], swaps[member % len(a)]
        for column in range(x.shape[0]):
            y = x[column, member]
            for j in range(uintp(n)):
                lead = y[j + uintp(swap[j])]
                y[j + uintp(swap[j])] = y[j]
                y[j] = lead
                for i in range(uintp(1), uintp(min(w, n - 1 - np.intp(j)) + 1)):
                    y[j + i] -= lead * f[j, top + i]
            for back in range(n):
                j = uintp(n - 1 - back)
                total = y[j]
                for c in range(min(2 * w, back), 0, -1):
                    total -= f[j + uintp(c), top - uintp(c)] * y[j + uintp(c)]
                y[j] = total / f[j, top]


@_compiled
def lu_inverse(a: np.ndarray, swaps: np.ndarray, adjoint: np.ndarray) -> None:
    """Fill zeros with the band of the transpose of A⁻¹, stored as A was.

    That matrix is ∂ log|det A| / ∂A, so it comes from running ``lu`` backwards as its adjoint.
    """
    members, n, stored = a.shape
    w = stored // 3
    top = uintp(2 * w)
    reach = np.zeros(n + 1, np.int32)
    for member in range(members):
        f, z = a[member], adjoint[member]
        for row in range(n):  # how far pivoting has filled each row of U
            reach[row + 1] = max(reach[row] - 1, min(w + swaps[member, row], n - 1 - row))
        for back in range(n):
            j = uintp(n - 1 - back)
            below, swap = uintp(min(w, back) + 1), uintp(swaps[member, j])
            column, gradient = f[j], z[j]
            for c in range(uintp(1), uintp(reach[n - back] + 1)):
                other, lead = z[j + c], f[j + c, top - c]
                total = 0.0
                for i in range(uintp(1), below):
                    total += other[top - c + i] * column[top + i]
                if lead != 0.0:
                    for i in range(uintp(1), below):
                        gradient[top + i] -= other[top - c + i] * lead
                other[top - c] = other[top - c + swap]
                other[top - c + swap] = -total
            total = 1.0
            for i in range(uintp(1), below):
                total -= gradient[top + i] * column[top + i]
                gradient[top + i] /= column[top]
            gradient[top] = gradient[top + swap]
            gradient[top + swap] = total / column[top]
