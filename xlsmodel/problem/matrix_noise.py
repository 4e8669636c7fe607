"""Errors that are described by matrices across samples: covariances, and the paper's weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Block, Key, Kind, error_key
from xlsmodel.errors import DataError, ModelError
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.roots import as_pieces, square_root
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.samples import by_name
from xlsmodel.problem.uncertainties import Uncertainties, Weights

_BYTES_PER_ENTRY = 40.0  # a dense matrix is held about five times over while its root is taken


def from_covariance(
    group: Sequence[Key],
    errors: Uncertainties,
    sigmas: Mapping[Key, Numbers],
    correlations: Mapping[tuple[Key, Key], Numbers],
    layout: Layout,
    sizes: dict[Key, int],
) -> list[Piece]:
    """The root of the joint covariance of the keys. Its blocks are added to ``sizes``."""
    places = {key: np.flatnonzero(layout.measured(key)) for key in group}

    def measured(values: Numbers, key: Key) -> np.ndarray:
        if len(np.atleast_2d(values)) > 1:
            raise ModelError("with a covariance, all the fits of one call must share their sigmas.")
        return np.broadcast_to(values, (1, layout.sizes[key]))[0, places[key]]

    blocks = {(k, k): sparse.diags_array(measured(sigmas.get(k, 0.0), k) ** 2) for k in group}
    for (a, b), given in errors.covariance.items():
        if a in places:
            what = f"the covariance of {layout.spec.called(*dict.fromkeys((a, b)))}"
            gain = errors.gains.get(a, 1.0) * errors.gains.get(b, 1.0)
            blocks[a, b] = gain * _matrix(given, (len(places[a]), len(places[b])), what)
    for (a, b), values in correlations.items():
        if a in places:
            if (a, b) in blocks or (b, a) in blocks or len(places[a]) != len(places[b]):
                raise ModelError(
                    f"give the dependence of {layout.spec.called(a, b)} as a covariance alone."
                )
            product = np.sqrt(np.abs(blocks[a, a].diagonal() * blocks[b, b].diagonal()))
            blocks[a, b] = sparse.diags_array(measured(values, a) * product)
    blocks |= {(b, a): block.T for (a, b), block in blocks.items() if a != b}
    joint = sparse.block_array([[blocks.get((a, b)) for b in group] for a in group])
    root, _ = square_root(joint, f"the covariance of {layout.spec.called(*group)}")
    return _split(root, places, Kind.ROOT, sizes)


def from_weights(
    weights: Weights, layout: Layout, sizes: dict[Key, int]
) -> tuple[list[Piece], dict[Block, np.ndarray]]:
    """The root of the inverse weights, and the directions that have no weight."""
    spec = layout.spec
    equations: list[Key] = [error_key(number) for number in range(len(spec.equations))]
    variables = [name for name in spec.variables if name not in spec.known]
    groups: list[tuple[str, Sequence[Key], object]]
    if weights.joint is not None:
        if weights.g is not None or weights.x is not None:
            raise ModelError("give Weights either joint, or g and x.")
        groups = [("joint", [*equations, *variables], weights.joint)]
    elif isinstance(weights.x, Mapping):
        each = by_name(weights.x, variables, "Weights.x", "variable")
        groups = [("g", equations, weights.g), *((f"x[{n!r}]", [n], w) for n, w in each.items())]
    else:
        groups = [("g", equations, weights.g), ("x", variables, weights.x)]
    pieces: list[Piece] = []
    free: dict[Block, np.ndarray] = {}
    for name, keys, given in groups:
        if given is None:
            continue
        what = f"Weights.{name}"
        if isinstance(given, Real) and not layout.padding and 0 < float(given) < np.inf:
            pieces += [Piece(key, key, 0, 0, sizes[key], float(given) ** -0.5) for key in keys]
            continue
        places = {key: np.flatnonzero(layout.measured(key)) for key in keys}
        size = sum(map(len, places.values()))
        root, null = square_root(_matrix(given, (size, size), what), what, inverse=True)
        if name == "joint":  # the joint weight is on x − x̃, and the root gives x̃ − x
            signs = np.concatenate(
                [np.full(len(places[k]), 1 - 2 * (k in variables)) for k in keys]
            )
            root, null = (sparse.diags_array(signs, dtype=float) @ each for each in (root, null))
        pieces += _split(root, places, Kind.ROOT, sizes)
        for piece in _split(null, places, Kind.UNWEIGHTED, sizes):
            assert isinstance(piece.column, Block) and isinstance(piece.values, np.ndarray)
            mask = free.setdefault(piece.column, np.zeros((1, sizes[piece.column]), bool))
            mask[0, piece.indices()[1][piece.values[0] != 0]] = True
            pieces.append(piece)
    return pieces, free


def _matrix(given: Any, shape: tuple[int, int], what: str) -> sparse.csr_array:
    """A number, a diagonal, a matrix or a list of matrices, one a record, as a sparse matrix."""
    if isinstance(given, list | tuple) and given and all(np.ndim(each) == 2 for each in given):
        given = sparse.block_diag([_matrix(each, np.shape(each), what) for each in given])
    if sparse.issparse(given):
        given = sparse.csr_array(given)
        values = as_numbers(given.data, what)
    else:
        require_memory(_BYTES_PER_ENTRY * getattr(given, "size", 0), f"the root of {what}")
        given = values = as_numbers(given, what)
        if given.shape in ((), shape[:1]) and shape[0] == shape[1]:
            given = sparse.diags_array(np.broadcast_to(given, shape[:1]))
    if given.shape != shape:
        raise DataError(f"{what} has shape {given.shape}, but needs {shape}.")
    if values.dtype != float or np.isnan(values).any():
        raise DataError(f"{what} must hold real numbers, with none missing.")
    return sparse.csr_array(given, dtype=float)


def _split(
    matrix: sparse.sparray, places: Vector, kind: Kind, sizes: dict[Key, int]
) -> list[Piece]:
    """A matrix over several keys as pieces, with one new block of columns for each key."""
    keys = list(places)
    edges = np.cumsum([0, *map(len, places.values())])
    matrix, pieces = sparse.csr_array(matrix), []
    for row, key in enumerate(keys):
        rows = matrix[edges[row] : edges[row + 1]]
        for column in np.unique(np.searchsorted(edges, rows.indices, side="right") - 1):
            block = Block(kind, keys[column])
            sizes[block] = len(places[keys[column]])
            pieces += as_pieces(rows[:, edges[column] : edges[column + 1]], key, block, places[key])
    return pieces
