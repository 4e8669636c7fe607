"""The error model in numbers: true values = measurements + F u, at a cost of u²."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Block, Key, Kind, is_kind
from xlsmodel.caching import cached
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.correlations import cholesky
from xlsmodel.problem.costs import GAUSSIAN, Cost
from xlsmodel.problem.deviance import Deviance


@dataclass(frozen=True, eq=False)
class Noise:
    """F, and what each block of u costs.

    The rows of ``root`` are variables and equation errors; its columns are blocks of u, taken at
    unit level. A block in ``free`` costs nothing where its mask is true, and is unused elsewhere.
    ``level_of`` gives the unknown variance that scales a block, and ``levels`` the variables and
    equations that each one stands for. ``magnitudes`` scale rows whose errors are relative.
    A block of the kind START is no error, but a prior on entries that a record starts from.
    The last levels are no variances, but the covariances of the pairs of blocks in ``links``.
    A ``barrier`` of this weight, in units of χ², keeps their matrix from becoming singular.
    """

    root: Stencil
    free: dict[Block, np.ndarray] = field(default_factory=dict)
    level_of: Mapping[Key, int] = field(default_factory=dict)
    levels: tuple[tuple[Key, ...], ...] = ()
    losses: Mapping[Key, Cost] = field(default_factory=dict)
    magnitudes: Vector = field(default_factory=dict)
    links: tuple[tuple[Key, Key], ...] = ()
    barrier: float = 0.1

    @cached
    def unit_root(self) -> Stencil:
        if not self.magnitudes:
            return self.root
        errors = self.root.where(lambda piece: piece.column not in self.starts)
        return errors.scaled(self.magnitudes, {}) + self.root.columns_in(self.starts)

    @cached
    def blocks(self) -> tuple[Key, ...]:
        """The blocks of u that have a cost."""
        return tuple(dict.fromkeys(p.column for p in self.root.pieces if p.column not in self.free))

    @cached
    def starts(self) -> frozenset[Key]:
        """Those of them that are priors on the start of a record."""
        return frozenset([block for block in self.blocks if is_kind(block, Kind.START)])

    @cached
    def error_blocks(self) -> frozenset[Key]:
        """The others."""
        return frozenset(self.blocks) - self.starts

    @cached
    def noisy(self) -> frozenset[Key]:
        """The variables and equations that have errors."""
        return frozenset([p.row for p in self.root.pieces if p.column in self.error_blocks])

    @cached
    def uncertain(self) -> frozenset[Key]:
        """Those that have errors, gaps or a prior."""
        return frozenset([piece.row for piece in self.root.pieces])

    @cached
    def counted(self) -> tuple[Key, ...]:
        """The variables whose readings are counts."""
        return tuple([block for block, cost in self.losses.items() if isinstance(cost, Deviance)])

    def cost_of(self, block: Key) -> Cost:
        return self.losses.get(block, GAUSSIAN)

    @cached
    def gaps(self) -> Vector:
        """For each variable, the missing entries that are unknowns."""
        return {block.source: mask for block, mask in self.free.items() if block.kind is Kind.GAP}

    @cached
    def has_one_scale(self) -> bool:
        """Whether a single unknown variance scales every error."""
        return len(self.levels) == 1 and self.error_blocks <= self.level_of.keys()

    def at(self, variances: np.ndarray) -> Stencil:
        """F at the variances (members, levels); at unit level if there are none."""
        if not variances.shape[1]:
            return self.unit_root
        deviations = np.sqrt(variances[:, : len(self.levels) - len(self.links)])
        scales = {block: deviations[:, level, None] for block, level in self.level_of.items()}
        root = self.unit_root.scaled({}, scales)
        if not self.links:
            return root
        # Blocks end together, and one that begins late cannot carry the errors of a longer one.
        linked = sorted({*chain(*self.links)}, key=lambda b: (-root.sizes[b], str(b)))
        factor = cholesky(
            linked, dict(zip(self.links, self.correlations(variances).T, strict=True))
        )
        mixing = [self._tie(a, b, np.reshape(values, (-1, 1))) for (a, b), values in factor.items()]
        unlinked = root.where(lambda piece: piece.column not in linked)
        return unlinked + root.columns_in(linked) @ Stencil(mixing, root.sizes)

    def correlations(self, variances: np.ndarray) -> np.ndarray:
        """(members, links)."""
        found = variances[:, len(self.levels) - len(self.links) :].copy()
        for place, pair in enumerate(self.links):
            for level in (self.level_of[block] for block in pair if block in self.level_of):
                found[:, place] /= np.sqrt(variances[:, level])
        return found

    @cached
    def directions(self) -> list[Stencil]:
        """For each level, the derivative of the covariance of u at unit level."""
        found: list[list[Piece]] = [[] for _ in range(len(self.levels) - len(self.links))]
        for block, level in self.level_of.items():
            found[level].append(self._tie(block, block, 1))
        found += [[self._tie(a, b, 1), self._tie(b, a, 1)] for a, b in self.links]
        return [Stencil(pieces, self.root.sizes) for pieces in found]

    def _tie(self, a: Key, b: Key, values: Numbers) -> Piece:
        size = min(down := self.root.sizes[a], across := self.root.sizes[b])
        return Piece(a, b, down - size, across - size, size, values)

    def with_links(self, links: tuple[tuple[Key, Key], ...]) -> Noise:
        """The same, with an unknown covariance for each of these pairs."""
        return replace(self, levels=(*self.levels, *links), links=links)

    def frozen(self, variances: np.ndarray) -> Noise:
        """The same, with its levels known to be these."""
        return Noise(self.at(variances), self.free, losses=self.losses)

    def with_gaps(self, gaps: Mapping[Key, np.ndarray]) -> Noise:
        """The same, with these entries unmeasured in place of any that were."""
        masks = {Block(Kind.GAP, name): mask for name, mask in gaps.items() if mask.any()}
        if not masks and not self.free:
            return self
        old = {block for block in self.free if block.kind is Kind.GAP}
        sizes = dict(self.root.sizes)
        sizes.update((block, sizes[block.source]) for block in masks)
        pieces = [p for p in self.root.pieces if p.column not in old]
        pieces += [
            Piece(b.source, b, 0, 0, sizes[b], mask.astype(float)) for b, mask in masks.items()
        ]
        kept = {block: mask for block, mask in self.free.items() if block not in old}
        return replace(self, root=Stencil(pieces, sizes), free=kept | masks)

    def with_start(self, pieces: list[Piece]) -> Noise:
        """The same with further columns, of the kind START, each as long as its variable."""
        sizes = {**self.root.sizes, **{p.column: self.root.sizes[p.row] for p in pieces}}
        return replace(self, root=Stencil(self.root.pieces + pieces, sizes))

    def only(self, keep: Callable[[Key], bool]) -> Noise:
        """The same, with the variables and equations that are not kept made exact."""
        errors = self.root.where(lambda p: p.column in self.error_blocks and keep(p.row))
        kept = {*self.free, *(Block(Kind.START, piece.column) for piece in errors.pieces)}
        root = self.root.where(
            lambda p: p.column in kept or (p.column in self.error_blocks and keep(p.row))
        )
        blocks = {piece.column for piece in root.pieces}
        used = sorted({level for block, level in self.level_of.items() if block in blocks})
        return Noise(
            root,
            self.free,
            {b: used.index(level) for b, level in self.level_of.items() if b in blocks},
            tuple(tuple(filter(keep, self.levels[level])) for level in used),
            {block: loss for block, loss in self.losses.items() if block in blocks},
            {name: values for name, values in self.magnitudes.items() if keep(name)},
        )

    def with_equation_errors(self, sigmas: Mapping[Key, Numbers]) -> Noise:
        """The same, with further independent errors of these sizes in the equations."""
        sizes = dict(self.root.sizes)
        sizes.update((Block(Kind.RELAXATION, key), sizes[key]) for key in sigmas)
        added = [
            Piece(key, Block(Kind.RELAXATION, key), 0, 0, sizes[key], s)
            for key, s in sigmas.items()
        ]
        return replace(self, root=Stencil(self.root.pieces + added, sizes))
