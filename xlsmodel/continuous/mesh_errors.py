"""The errors that were described for the rows of the tables, as they act on the steps of a mesh."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.continuous import radau
from xlsmodel.continuous.places import Places
from xlsmodel.continuous.scheme import at_stage, stages_of
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, select
from xlsmodel.problem.build import magnitudes
from xlsmodel.problem.noise import Noise
from xlsmodel.symbolic.complex_pairs import Pairing


def noise_on_mesh(places: Places, true: Vector) -> Noise:
    """Relative errors are shares of these ``true`` values."""
    noise, sizes = places.schedule.problem.noise, dict(places.layout.sizes)
    pieces, level_of, losses = [], {}, {}
    for piece in noise.root.columns_in(noise.blocks).pieces:
        for new in _pieces(places, piece, sizes):
            pieces.append(new)
            if piece.column in noise.level_of:
                level_of[new.column] = noise.level_of[piece.column]
            if piece.column in noise.losses:
                losses[new.column] = noise.losses[piece.column]
    levels = tuple(tuple(places.keys.get(key, key) for key in keys) for keys in noise.levels)
    relative = magnitudes(true, noise.magnitudes, Pairing(places.layout.spec, {}))
    return Noise(Stencil(pieces, sizes), {}, level_of, levels, losses, relative)


def _pieces(places: Places, piece: Piece, sizes: dict[Key, int]) -> Iterator[Piece]:
    """``sizes`` gains that of any new block."""
    table, system = places.schedule.problem, places.schedule.system
    row, column = (places.keys.get(key, key) for key in piece[:2])
    if table.layout.errors.get(piece.row) in system.differential:
        yield from _white_noise(places, piece)
    elif piece.row in table.layout.by_label:
        yield Piece(row, column, *piece[2:])
    elif piece.row in system.inputs:
        sizes.setdefault(column, max(places.size, table.sizes[piece.column]))
        yield from _interpolated(places, piece, sizes)
    elif piece.is_diagonal and piece.size == len(places.rows):
        sizes.setdefault(column, sizes[row])
        values, size = piece.values, places.size - 1
        # A gap takes up any error of its own, but an equation has none between the rows.
        if not piece.is_constant or len(places.befores) > 1 or piece.row in table.layout.errors:
            values = places.spread(np.broadcast_to(values, (1, piece.size)))[:, 1:]
        yield Piece(row, column, sizes[row] - size, sizes[column] - size, size, values)
    else:
        sizes.setdefault(column, max(places.size, table.sizes[piece.column]))
        i, j = (places.of(key)[at] for key, at in zip(piece[:2], piece.indices(), strict=True))
        yield Piece(row, column, i, j, piece.size, piece.values)


def _white_noise(places: Places, piece: Piece) -> Iterator[Piece]:
    """Its part that a parabola can follow, which has independent values at the stages."""
    mesh, schedule = places.mesh, places.schedule
    sources = np.roll(np.maximum.accumulate(mesh.rows), 1)
    sources = np.where(mesh.is_first, 0, sources).clip(schedule.firsts[mesh.records])
    strengths = np.ravel(select(piece.values, sources))
    down, across = (places.numbers[schedule.problem.layout.errors[key]] for key in piece[:2])
    for row, column, weight in zip(down, across, radau.WEIGHTS, strict=True):
        values = places.stored(strengths * np.sqrt(mesh.lengths / weight))[:, 1:]
        yield Piece(error_key(row), error_key(column), 0, 0, places.size - 1, values)


def _interpolated(places: Places, piece: Piece, sizes: dict[Key, int]) -> Iterator[Piece]:
    """The errors of an input's samples, as they reach each stage."""
    name, system = str(piece.row), places.schedule.system
    earlier, later, shares = places.schedule.between(name, places.mesh)
    i, j = piece.indices()
    own = Piece("<rows>", piece.column, i, places.of(piece.column)[j], piece.size, piece.values)
    samples = Stencil([own], sizes | {"<rows>": len(places.rows)})
    copies = {stage: at_stage(system, name, stage) for stage in stages_of(system, name)}
    for stage, copy in (copies | {radau.STAGES: name}).items():
        for rows, share in ((earlier, 1 - shares[:, stage]), (later, shares[:, stage])):
            if share.any():
                reading = Piece(copy, "<rows>", places.steps, rows, len(rows), share[None])
                yield from map(_as_diagonal, (Stencil([reading], samples.sizes) @ samples).pieces)


def _as_diagonal(piece: Piece) -> Piece:
    """The same entries as a diagonal, where those that are not zero lie on one."""
    values = np.broadcast_to(piece.values, (1, piece.size))[0]
    i, j = (each[values != 0] for each in piece.indices())
    if not len(i) or np.ptp(i - j):
        return piece
    whole = np.bincount(i - i.min(), values[values != 0])
    return Piece(piece.row, piece.column, int(i.min()), int(j.min()), len(whole), whole[None])
