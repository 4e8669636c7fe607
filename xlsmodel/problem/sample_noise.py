"""From the user's description of the errors to a Noise, and the errors given sample by sample."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from xlsmodel.blocks import Block, Kind
from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.linalg.stencil import Piece, Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.noise import LARGEST_ERROR, Noise
from xlsmodel.problem.samples import per_record, place
from xlsmodel.problem.uncertainties import Uncertainties


def build_noise(
    errors: Uncertainties, layout: Layout, tables: Sequence[Any], gaps: Vector
) -> Noise:
    """The noise of the measured entries. ``gaps`` are those that may lack a sigma."""
    sizes = dict(layout.sizes)
    spreads = {}
    for key, given in errors.sigma.items():
        what = f"the sigma of {key}"
        spread = _numbers(given, key, layout, tables, gaps.get(key), what, 0.0, np.inf)
        if largest := spread.max():
            if not 1 / LARGEST_ERROR <= largest <= LARGEST_ERROR:
                raise DataError(
                    f"{what} reaches {largest:.3g}, but must lie between {1 / LARGEST_ERROR:g} and "
                    f"{LARGEST_ERROR:g} to have a square. Change the units."
                )
            spreads[key] = spread * errors.gains.get(key, 1.0)  # which also makes our own copy
    level_of_key = {key: level for level, keys in enumerate(errors.levels) for key in keys}
    pieces: list[Piece] = []
    free: Vector = {}
    correlations = {}
    for (a, b), given in errors.correlation.items():
        what = f"the correlation of {a} and {b}"
        for key in (a, b):
            if key not in errors.sigma and (key, key) not in errors.covariance:
                raise ModelError(f"{what} is given, but {key} has no sigma.")
        either = gaps.get(a, False) | gaps.get(b, False)
        longer = max(a, b, key=sizes.__getitem__)
        correlations[a, b] = _numbers(given, longer, layout, tables, either, what, -1.0, 1.0)

    for group in _groups([*errors.sigma], [*correlations, *errors.covariance]):
        if len({level_of_key.get(key) for key in group}) > 1:
            shared = tuple(layout.errors.get(key, key) for key in group)
            raise ModelError(
                f"{listed(group)} are correlated, so they need one level between them: give all "
                f"their sigmas, or share one with a key such as {shared!r}."
            )
        if any(key in pair for pair in errors.covariance for key in group):
            from xlsmodel.problem.matrix_noise import from_covariance  # imports scipy.sparse

            pieces += from_covariance(group, errors, spreads, correlations, layout, sizes)
        elif len(group) > 1:
            pieces += _correlated(
                [k for k in group if k in spreads], spreads, correlations, layout, sizes
            )
        elif group[0] in spreads:
            pieces.append(_diagonal(group[0], group[0], spreads[group[0]], layout, sizes))
    if errors.weights is not None:
        from xlsmodel.problem.matrix_noise import from_weights

        pieces, free = from_weights(errors.weights, layout, sizes)

    measured = [piece for piece in pieces if piece.column not in free]
    levels = errors.levels
    level_of = {p.column: level_of_key[p.row] for p in measured if p.row in level_of_key}
    if not errors.absolute and measured:
        levels = (tuple(dict.fromkeys(piece.row for piece in measured)),)
        level_of = {piece.column: 0 for piece in measured}
    losses = {p.column: errors.losses[p.row in layout.errors] for p in measured}
    magnitudes = {name: np.ones((1, 1)) for name in errors.relative}
    robust = {block: loss for block, loss in losses.items() if loss is not None}
    return Noise(Stencil(pieces, sizes), free, level_of, levels, robust, magnitudes)


def _numbers(
    given: Any,
    key: str,
    layout: Layout,
    tables: Sequence[Any],
    gaps: Any,
    what: str,
    low: float,
    high: float,
) -> Any:
    """A number, array or column for each entry of a variable or row of an equation."""
    arrays = [
        table.numbers(each, what)
        for each, table in zip(per_record(given, layout.records), tables, strict=True)
    ]
    for array in arrays:
        if array.dtype != float or array.ndim > 1 + tables[0].batched:
            raise DataError(f"{what} must be one real number, or one for each sample.")
    if not any(array.ndim for array in arrays) and len({float(array) for array in arrays}) == 1:
        stored = arrays[0][()]
    elif key in layout.lengths:
        stored = place(layout, key, arrays, what)
    else:
        stored = _place_rows(layout, layout.errors[key], arrays, what)
    if not (stored.min(initial=low) >= low and (high == np.inf or stored.max() <= high)):
        stored = np.where(np.isnan(stored) & (False if gaps is None else gaps), 0.0, stored)
        wrong = np.argwhere(np.atleast_2d(~((stored >= low) & (stored <= high))))
        if len(wrong):
            value = np.atleast_2d(stored)[*wrong[0]]
            where = (
                f" in {layout.row_name(key, wrong[0, 1])}" if any(a.ndim for a in arrays) else ""
            )
            allowed = "at least 0" if high == np.inf else f"from {low:g} to {high:g}"
            found = (
                "missing"
                if np.isnan(value)
                else f"negative ({value:g})"
                if low == 0
                else f"{value:g}"
            )
            raise DataError(f"{what} is {found}{where}. It must be {allowed}.")
    return stored if stored.ndim else stored[()]


def _place_rows(layout: Layout, number: int, arrays: list[np.ndarray], what: str) -> np.ndarray:
    """A value for each row, or for each sample, in which case a row takes its newest sample's."""
    equation, rows = layout.spec.equations[number], layout.rows[number]
    moving = [slot for slot in equation.slots if not slot.fixed and slot.variable in layout.series]
    if not moving:
        if any(array.size != 1 for array in arrays):
            raise DataError(f"{what} must be one number, as that equation has one row.")
        return np.array([[array.item() for array in arrays]])
    newest = max(moving, key=lambda slot: slot.offset)
    read = rows.reads[equation.slots.index(newest)]
    lost = layout.sizes[newest.variable] - layout.padding - rows.size
    padded = [
        np.pad(array, [(0, 0)] * (array.ndim - 1) + [(lost, 0)])
        if array.shape[-1:] == (samples - lost,)
        else array
        for array, samples in zip(arrays, layout.samples, strict=True)
    ]
    return place(layout, newest.variable, padded, what)[:, read]


def _groups(keys: list[str], links: list[tuple[str, str]]) -> list[list[str]]:
    """The keys that chains of links connect."""
    groups = {key: [key] for key in (*keys, *(key for link in links for key in link))}
    for a, b in links:
        if groups[a] is not groups[b]:
            groups.update(dict.fromkeys(groups[a] + groups[b], groups[a] + groups[b]))
    return [
        sorted(group, key=str) for group in {id(group): group for group in groups.values()}.values()
    ]


def _diagonal(key: str, block: str, values: Any, layout: Layout, sizes: dict[Any, int]) -> Piece:
    """The entries of a key against the last of a block. Initial samples are exact."""
    size, skipped = layout.sizes[key], layout.padding * (key in layout.series)
    if skipped and layout.records > 1:
        values, skipped = values * layout.measured(key)[None], 0
    if np.ndim(values):
        values = values[:, skipped - size :]
    return Piece(key, block, skipped, sizes[block] - size + skipped, size - skipped, values)


def _correlated(
    group: list[str], spreads: Vector, correlations: Vector, layout: Layout, sizes: dict[Any, int]
) -> list[Piece]:
    """The Cholesky factor of each sample's covariance, which may be singular."""
    longest = max((sizes[key] for key in group), default=0)
    if any(sizes[key] < longest for key in group if key in layout.lengths):
        raise DataError(f"{listed(group)} are correlated sample by sample, but differ in length.")
    blocks: dict[str, Any] = {
        k: k if sizes[k] == longest else Block(Kind.ALIGNED, k) for k in group
    }
    sizes.update(dict.fromkeys(blocks.values(), longest))
    factor: dict[tuple[str, str], Any] = {}
    pieces = []
    for b, a in combinations_with_replacement(group, 2):
        rest = _aligned(correlations.get((a, b), correlations.get((b, a), float(a == b))), longest)
        rest = rest - sum(factor[a, c] * factor[b, c] for c in group[: group.index(b)])
        pivot = np.sqrt(np.maximum(rest, 0.0)) if a == b else factor[b, b]
        if np.any((pivot < 1e-8) & (np.abs(rest) > 1e-7)):
            raise DataError(f"the correlations of {listed(group)} are not positive semi-definite.")
        factor[a, b] = pivot if a == b else rest / np.where(pivot < 1e-8, np.inf, pivot)[()]
        if np.any(factor[a, b]):
            values = _aligned(spreads[a], longest) * factor[a, b]
            pieces.append(_diagonal(a, blocks[b], values, layout, sizes))
    return pieces


def _aligned(values: Any, size: int) -> Any:
    """Equations that lose more rows to their lags start later, but all end together."""
    if np.ndim(values) and 1 < values.shape[1] < size:
        return np.pad(values, [(0, 0), (size - values.shape[1], 0)])
    return values
