"""From the user's description of the errors to a Noise, and the errors given sample by sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import inf

import numpy as np

from xlsmodel.arrays import LARGEST_ERROR, Numbers
from xlsmodel.blocks import Block, Key, Kind
from xlsmodel.errors import DataError, ModelError
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.correlations import Correlations, cholesky
from xlsmodel.problem.deviance import Deviance
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.layout import Layout
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.samples import per_record, place
from xlsmodel.problem.uncertainties import Uncertainties

Sigmas = Mapping[Key, Numbers]


def build_noise(
    errors: Uncertainties, layout: Layout, tables: Sequence[Table], gaps: Vector
) -> Noise:
    """The noise of the measured entries. ``gaps`` are those that may lack a sigma."""
    sigmas: dict[Key, Numbers] = {}
    for key, given in errors.sigma.items():
        what = f"the sigma of {layout.spec.called(key)}"
        sigma, largest = per_sample(given, key, layout, tables, gaps.get(key, False), what, 0, inf)
        if largest:
            if not 1 / LARGEST_ERROR <= largest <= LARGEST_ERROR:
                raise DataError(
                    f"{what} reaches {largest:.3g}, but must lie between {1 / LARGEST_ERROR:g} and "
                    f"{LARGEST_ERROR:g} to have a square. Change the units."
                )
            sigmas[key] = sigma * errors.gains.get(key, 1.0)  # which also makes a copy
    correlations = {}
    for (a, b), given in errors.correlation.items():
        what = f"the correlation of {layout.spec.called(a, b)}"
        for key in (a, b):
            if key not in errors.sigma and (key, key) not in errors.covariance:
                raise ModelError(f"{what} is given, but {layout.spec.called(key)} has no sigma.")
        either = gaps.get(a, False) | gaps.get(b, False)
        longer = max(a, b, key=layout.sizes.__getitem__)
        correlations[a, b], _ = per_sample(given, longer, layout, tables, either, what, -1, 1)
    return _assembled(errors, sigmas, correlations, layout)


def _assembled(
    errors: Uncertainties, sigmas: Sigmas, correlations: Correlations, layout: Layout
) -> Noise:
    """``sigmas`` leave out those that are zero throughout."""
    sizes = layout.sizes.copy()
    pieces: list[Piece] = []
    free: dict[Block, np.ndarray] = {}
    for group in _groups((*errors.sigma,), (*correlations, *errors.covariance)):
        if len(group) > 1:
            _require_one_level(group, errors, layout)
        if errors.covariance and any(key in pair for pair in errors.covariance for key in group):
            from xlsmodel.problem.matrix_noise import from_covariance  # imports scipy.sparse

            pieces += from_covariance(group, errors, sigmas, correlations, layout, sizes)
        elif len(group) > 1:
            noisy = [key for key in group if key in sigmas]
            pieces += _correlated(noisy, sigmas, correlations, layout, sizes)
        elif group[0] in sigmas:
            pieces.append(_diagonal(group[0], group[0], sigmas[group[0]], layout, sizes))
    if errors.weights is not None:
        from xlsmodel.problem.matrix_noise import from_weights

        pieces, free = from_weights(errors.weights, layout, sizes)

    measured = [piece for piece in pieces if piece.column not in free] if free else pieces
    levels = errors.levels
    if not errors.absolute and measured:
        levels = (tuple(dict.fromkeys(piece.row for piece in measured)),)
    level_of_key = {key: level for level, keys in enumerate(levels) for key in keys}
    level_of, losses = {}, {}
    for piece in measured:
        if piece.row in level_of_key:
            level_of[piece.column] = level_of_key[piece.row]
        if piece.row not in layout.by_label:  # the noise of a group stays normal
            losses[piece.column] = errors.losses[piece.row in layout.errors]
    robust = {block: loss for block, loss in losses.items() if loss is not None}
    robust |= dict.fromkeys(errors.counted, Deviance())
    magnitudes = {name: np.ones((1, 1)) for name in errors.relative}
    return Noise(Stencil(pieces, sizes), free, level_of, levels, robust, magnitudes)


def _require_one_level(group: Sequence[Key], errors: Uncertainties, layout: Layout) -> None:
    level_of = {key: level for level, keys in enumerate(errors.levels) for key in keys}
    if len({level_of.get(key) for key in group}) > 1:
        shared = tuple(layout.errors.get(key, key) for key in group)
        raise ModelError(
            f"{layout.spec.called(*group)} are correlated, so they need one level between them: "
            f"give all their sigmas, or share one with a key such as {shared!r}."
        )


def per_sample(
    given: object,
    key: Key,
    layout: Layout,
    tables: Sequence[Table],
    gaps: np.ndarray | np.bool_ | bool,
    what: str,
    low: float,
    high: float,
) -> tuple[Numbers, float]:
    """A number for each entry of a variable or row of an equation, and the largest of them."""
    arrays, has_samples = [], False
    if key in layout.by_label:
        return _per_label(given, layout.sizes[key], what, low, high)
    for each, table in zip(per_record(given, layout.records), tables, strict=True):
        array = table.numbers(each, what)
        if array.dtype.kind != "f" or array.ndim > 1 + table.batched:
            raise DataError(f"{what} must be one real number, or one for each sample.")
        arrays.append(array)
        has_samples |= array.ndim > 0
    if not has_samples and len({*map(float, arrays)}) == 1:
        stored = arrays[0]
    elif key in layout.lengths:
        stored = place(layout, key, arrays, what)
    else:
        stored = _place_rows(layout, layout.errors[key], arrays, what)
    # On small arrays these take a fifth of the time of min and max, and they too find any NaN.
    smallest, largest = stored.item(stored.argmin()), stored.item(stored.argmax())
    if not low <= smallest <= largest <= high:
        stored = np.where(np.isnan(stored) & gaps, 0.0, stored)
        largest = stored.max()
        wrong = np.argwhere(np.atleast_2d(~((stored >= low) & (stored <= high))))
        if len(wrong):
            value = np.atleast_2d(stored)[*wrong[0]]
            where = f" in {layout.row_name(key, wrong[0, 1])}" if has_samples else ""
            allowed = "at least 0" if high == inf else f"from {low:g} to {high:g}"
            allowed = "given" if low == -inf else allowed
            found = f"negative ({value:g})" if low == 0 else f"{value:g}"
            raise DataError(
                f"{what} is {'missing' if np.isnan(value) else found}{where}. It must be {allowed}."
            )
    return stored if stored.ndim else stored[()], largest


def _per_label(
    given: object, size: int, what: str, low: float, high: float
) -> tuple[Numbers, float]:
    values = np.array(np.nan) if isinstance(given, str) else as_numbers(given, what)
    is_real = values.dtype.kind == "f" and values.shape in ((), (size,))
    if not (is_real and low <= values.min() <= values.max() <= high):
        raise DataError(
            f"{what} must be one number from {low:g} to {high:g}, or one for each of the {size} "
            "labels."
        )
    return values[None] if values.ndim else values[()], values.max()


def _place_rows(layout: Layout, number: int, arrays: list[np.ndarray], what: str) -> np.ndarray:
    """A value for each row, or for each sample, in which case a row takes its newest sample's."""
    equation, rows = layout.spec.equations[number], layout.rows[number]
    if layout.spec.listing:
        height, members = layout.spec.listing.shape[1], max(len(np.atleast_2d(a)) for a in arrays)
        if any(array.shape[-1:] not in ((), (1,), (height,)) for array in arrays):
            raise DataError(f"{what} must be one number, or one for each of the {height} rows.")
        return np.hstack([np.broadcast_to(array, (members, height)) for array in arrays])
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


@lru_cache(maxsize=128)
def _groups(
    keys: tuple[Key, ...], links: tuple[tuple[Key, Key], ...]
) -> tuple[tuple[Key, ...], ...]:
    """The keys that chains of links connect."""
    groups = {key: [key] for key in (*keys, *(key for link in links for key in link))}
    for a, b in links:
        if groups[a] is not groups[b]:
            groups.update(dict.fromkeys(groups[a] + groups[b], groups[a] + groups[b]))
    return tuple(dict.fromkeys(tuple(sorted(group, key=str)) for group in groups.values()))


def _diagonal(
    key: Key, block: Key, values: Numbers, layout: Layout, sizes: dict[Key, int]
) -> Piece:
    """The entries of a key against the last of a block. Initial samples are exact."""
    size, skipped = layout.sizes[key], layout.padding * (key in layout.series)
    if skipped and layout.records > 1:
        values, skipped = values * layout.measured(key)[None], 0
    if isinstance(values, np.ndarray) and values.ndim:
        values = values[:, skipped - size :]
    return Piece(key, block, skipped, sizes[block] - size + skipped, size - skipped, values)


def _correlated(
    group: list[Key],
    sigmas: Sigmas,
    correlations: Correlations,
    layout: Layout,
    sizes: dict[Key, int],
) -> list[Piece]:
    """The Cholesky factor of each sample's covariance, which may be singular."""
    longest = max((sizes[key] for key in group), default=0)
    if any(sizes[key] < longest for key in group if key in layout.lengths):
        raise DataError(
            f"{layout.spec.called(*group)} are correlated sample by sample, but differ in length."
        )
    blocks: dict[Key, Key] = {
        k: k if sizes[k] == longest else Block(Kind.ALIGNED, k) for k in group
    }
    sizes.update(dict.fromkeys(blocks.values(), longest))
    pieces, aligned = [], {pair: _aligned(values, longest) for pair, values in correlations.items()}
    for (a, b), entry in cholesky(group, aligned).items():
        if np.isnan(entry).any():
            raise DataError(
                f"the correlations of {layout.spec.called(*group)} are not positive semi-definite."
            )
        if np.any(entry):
            pieces.append(
                _diagonal(a, blocks[b], _aligned(sigmas[a], longest) * entry, layout, sizes)
            )
    return pieces


def _aligned(values: Numbers, size: int) -> Numbers:
    """Equations that lose more rows to their lags start later, but all end together."""
    if isinstance(values, np.ndarray) and values.ndim and 1 < values.shape[1] < size:
        return np.pad(values, [(0, 0), (size - values.shape[1], 0)])
    return values
