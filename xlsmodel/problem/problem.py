"""One validated problem, or a batch of them, and the smaller problems cut from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.caching import cached
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, select, taken
from xlsmodel.problem.costs import GAUSSIAN, Cost
from xlsmodel.problem.deviance import Deviance
from xlsmodel.problem.layout import Layout, Read, build_layout
from xlsmodel.problem.noise import Noise
from xlsmodel.problem.structure import Structure, form_of
from xlsmodel.symbolic.kernel import Blur, Kernel, Roles, build_kernel
from xlsmodel.symbolic.spec import Spec

# Samples whose arrays fit in the processor's cache.
_CHUNK = 50_000
# With more rows than this reading one entry, a dense Γ costs more than eliminating the entry apart.
_MANY_ROWS = 50

K = TypeVar("K", bound=Key)


class Origins(NamedTuple):
    """``reads`` has, for each copy, the variable of ``problem`` and the entries that it copies."""

    problem: Problem
    reads: Mapping[str, tuple[str, Read]]


class Readings(NamedTuple):
    """``picks`` has, for each variable and error of ``problem``, the key and the entries for it.

    ``places`` are those of its rows in a variable.
    """

    problem: Problem
    picks: Mapping[Key, tuple[Key, np.ndarray]]
    places: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    """Equations, measurements and noise. Every array has shape (members or 1, length).

    ``values`` hold a plausible number at each entry in ``gaps``. ``masked`` marks, by equation, the
    rows that do not count, and ``times`` holds the index where the equations use it as a number.
    ``guesses`` are true values that the user gave to start from.
    ``tracked`` variables are differentiated even if exact. ``precision`` is the type in which the
    equations are evaluated. If the variables are copies, ``origins`` says of what.
    ``diffuse_start`` marks each record's first rows and measurements, if a likelihood needs them.
    ``sides`` is the sign of each noisy variable whose true values cannot pass through zero.
    If it ``is_stationary``, the outputs before each record have a prior that depends on φ.
    ``limits`` is −1 or 1 where a reading is known only to lie below or above its value.
    If the samples are the steps of a mesh, ``readings`` says which are the rows of the tables.
    With a ``blur``, smooth equations stand in for those whose corners true values would meet.
    """

    layout: Layout
    values: Vector
    gaps: Vector
    noise: Noise
    masked: Vector
    times: Vector
    fixed: Mapping[str, float]
    guesses: Vector
    members: int = 1
    tracked: frozenset[str] = frozenset()
    precision: type = np.float64
    origins: Origins | None = None
    diffuse_start: Vector = field(default_factory=dict)
    sides: Vector = field(default_factory=dict)
    is_stationary: bool = False
    limits: Vector = field(default_factory=dict)
    readings: Readings | None = None
    blur: Blur = ()

    @cached
    def spec(self) -> Spec:
        return self.layout.spec

    @property
    def original(self) -> Problem:
        """The problem in the user's own variables, of which this one's may be copies."""
        source = self.origins or self.readings
        return source.problem if source else self

    @cached
    def kernel(self) -> Kernel:
        spec = self.layout.spec
        uncertain = (spec.variable_set & self.noise.uncertain) | self.tracked
        return build_kernel(spec, Roles(uncertain, frozenset(self.fixed), self.blur))

    @cached
    def structure(self) -> Structure:
        noise, sizes, errors = self.noise, self.sizes, self.layout.errors
        pieces, losses = noise.unit_root.pieces, noise.losses
        in_equations = [p.column for p in pieces if p.row in errors] if losses else ()
        return Structure(
            self.kernel,
            self.layout.series,
            tuple([(p.row, p.column, form_of(p, sizes[p.row])) for p in pieces]),
            bool(noise.free),
            frozenset(losses.values()),
            frozenset([losses[block] for block in in_equations if block in losses]),
            len(noise.levels),
        )

    @cached
    def costs(self) -> Mapping[Key, Cost]:
        """That of each block of u that has one. The cost of counts depends on their readings."""
        costs = {block: self.noise.cost_of(block) for block in self.noise.blocks}
        for name, cost in costs.items():
            if isinstance(cost, Deviance):
                sigmas = self.noise.root.diagonal_of([name])[name] * ~self.gaps.get(name, np.False_)
                costs[name] = cost.of(self.values[name], sigmas)
        return costs

    def parameters(self, phi: np.ndarray) -> list[Numbers]:
        """All the model's parameters, the fixed ones too, in a shape that suits the samples."""
        given = phi if self.precision is np.float64 else phi.astype(self.precision)
        # numpy is quicker with scalars than with arrays of one.
        free = [*given[0]] if phi.shape[:-1] == (1,) else [*np.moveaxis(given[..., None], -2, 0)]
        if not self.fixed:
            return free
        rest = iter(free)
        names = self.spec.parameters
        return [self.precision(self.fixed[n]) if n in self.fixed else next(rest) for n in names]

    def slots(self, number: int, entries: Vector | None = None) -> list[Numbers]:
        """What each slot of an equation reads of these entries, or of the measurements."""
        entries = entries or self.values
        data: list[Numbers] = [
            entries[name][:, read] if type(read) is slice else taken(entries[name], read)
            for name, read in self.layout.reads[number]
        ]
        return data if self.precision is np.float64 else [*map(self.precision, data)]

    @cached
    def first_guesses(self) -> Vector:
        """The user's, and one inside the domain for each noisy reading that has left it."""
        found: Vector = {}
        for name in self.sides.keys() & self.noise.noisy:
            values, side = self.values[name], self.sides[name]
            if (has_strayed := values * side <= 0).any():
                sigmas = np.sqrt(self.noise.unit_root.rows_in([name]).row_squares()[name])
                inside = side * np.minimum(sigmas, np.abs(values).mean(-1, keepdims=True))
                found[name] = np.where(has_strayed & (sigmas > 0), inside, values)
        return found | self.guesses

    @cached
    def sizes(self) -> Mapping[Key, int]:
        return self.noise.root.sizes

    @cached
    def equations(self) -> range:
        return range(len(self.layout.rows))

    @cached
    def rows(self) -> int:
        return self.layout.row_count

    @cached
    def surplus(self) -> np.ndarray:
        """The rows that count, less the entries that they must determine, for each member."""
        masks = (*self.masked.values(), *self.noise.free.values())
        return np.full(self.members, self.rows) - sum([mask.sum(-1) for mask in masks])

    @cached
    def exact_equations(self) -> frozenset[int]:
        errors = self.layout.errors.items()
        return frozenset(number for key, number in errors if key not in self.noise.uncertain)

    @cached
    def shared(self) -> frozenset[Key]:
        """The blocks of u for entries that many rows read, which would make Γ dense."""
        if self.spec.listing and self.spec.listing.most_readers <= _MANY_ROWS:
            return frozenset()
        names = {
            slot.variable
            for equation, rows in zip(self.spec.equations, self.layout.rows, strict=True)
            for slot in equation.slots
            if rows.size > _MANY_ROWS and (slot.fixed or slot.variable not in self.layout.series)
        }
        return frozenset(piece.column for piece in self.noise.root.pieces if piece.row in names)

    @cached
    def is_sequential(self) -> bool:
        """Whether nothing ties one stretch of samples to a distant one, so that it can be cut."""
        layout = self.layout
        scalars = self.spec.variable_set - set(layout.series)
        return (
            bool(layout.series)
            and not (self.spec.is_free_form or self.spec.by_label)
            and not (scalars and (layout.records > 1 or scalars & self.noise.uncertain))
            and all(rows.size > 1 for rows in layout.rows)
            and all(piece.is_diagonal for piece in self.noise.root.pieces)
        )

    @cached
    def is_separable(self) -> bool:
        """Whether each sample is a problem of its own, given the parameters."""
        return self.is_sequential and not self.spec.is_lagged

    @cached
    def length(self) -> int:
        """The number of places along the index."""
        return self.sizes[self.layout.series[0]] if self.layout.series else 1

    @cached
    def chunks(self) -> list[Problem]:
        """Independent parts whose arrays fit in the processor's cache."""
        count = round(self.length / _CHUNK) if self.is_separable else 1
        edges = np.linspace(0, self.length, count + 1).astype(int).tolist()
        return [self.window(*edge) for edge in pairwise(edges)] if count > 1 else [self]

    def take(self, members: np.ndarray) -> Problem:
        """Some members, which may repeat."""
        if self.members == 1:
            return self
        part = self._map(
            lambda v: taken(v, members, 0) if len(v) > 1 else v, self.noise.root.pieces, self.sizes
        )
        layout = self.layout
        if len(layout.origins) > layout.records:
            layout = layout.with_origins([layout.origins[member] for member in members])
        return replace(part, layout=layout, members=len(members))

    def window(self, start: int, stop: int) -> Problem:
        """A stretch of a sequential problem. A lagged one is only cut short."""
        cut = self.length - stop
        return self._part(
            lambda size: slice(start, size - cut),
            lambda size: len(range(start, size - cut)),
        )

    def picked(self, samples: np.ndarray) -> Problem:
        """Some samples of a separable problem."""
        return self._part(lambda _: samples, lambda _: len(samples))

    def scattered(self, count: int) -> Problem:
        """So many of them, from all along."""
        return self.picked(uneven(self.length, count))

    def _part(self, index: Callable[[int], Read], count: Callable[[int], int]) -> Problem:
        """``index`` says what to keep of an array of some length, and ``count`` how much."""

        def kept(size: int) -> int:
            return count(size) if size > 1 else 1

        layout = self.layout
        samples = (kept(self.length) - layout.padding,)
        lengths = tuple((name, layout.lengths[name] and samples) for name in self.spec.variables)
        whole = (
            _lengthened(p, self.length) if p.column in self.noise.starts else p
            for p in self.noise.root.pieces
        )
        pieces = [Piece(*p[:4], kept(p.size), p.values) for p in whole]
        sizes = {block: kept(size) for block, size in self.sizes.items()}
        part = self._map(lambda values: select(values, index(values.shape[1])), pieces, sizes)
        return replace(part, layout=build_layout(self.spec, lengths, 1, layout.preceded))

    def _map(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        pieces: list[Piece],
        sizes: Mapping[Key, int],
    ) -> Problem:
        def each(vector: dict[K, np.ndarray]) -> dict[K, np.ndarray]:
            return {block: function(values) for block, values in vector.items()}

        noise = self.noise
        root = Stencil(pieces, sizes).map(
            lambda values: function(values) if np.ndim(values) else values
        )
        return replace(
            self,
            values=each(self.values),
            gaps=each(self.gaps),
            noise=replace(
                noise, root=root, free=each(noise.free), magnitudes=each(noise.magnitudes)
            ),
            masked=each(self.masked),
            times=each(self.times),
            guesses=each(self.guesses),
            diffuse_start=each(self.diffuse_start),
            sides=each(self.sides),
            limits=each(self.limits),
        )

    def entries_read(self) -> Vector:
        """For each variable, the entries that the rows which count read."""
        found: Vector = {
            name: np.zeros((self.members, self.sizes[name]), bool) for name in self.spec.variables
        }
        for number, rows in enumerate(self.layout.rows):
            live = ~self.masked.get(number, np.zeros((1, rows.size), bool))
            for name, read in self.layout.reads[number]:
                if type(read) is slice and read.stop - read.start == rows.size:
                    found[name][:, read] |= live
                else:
                    places = np.broadcast_to(np.r_[read], rows.size)
                    np.logical_or.at(found[name].T, places, live.T)
        return found

    def with_guesses(self, entries: Vector) -> Problem:
        """With these as its values, and as the true values to start from."""
        return replace(self, values=self.values | entries, guesses=self.guesses | entries)

    def with_noise(self, noise: Noise) -> Problem:
        return replace(self, noise=noise)

    @cached
    def without_losses(self) -> Problem:
        return self.with_noise(replace(self.noise, losses={}))

    def with_losses(self, substitute: Callable[[Cost], Cost]) -> Problem:
        """The same, with another cost for each loss; itself, if that changes none."""
        costs = {block: substitute(loss) for block, loss in self.noise.losses.items()}
        losses = {block: cost for block, cost in costs.items() if cost is not GAUSSIAN}
        is_same = losses == self.noise.losses
        return self if is_same else self.with_noise(replace(self.noise, losses=losses))

    @cached
    def guide(self) -> Problem | None:
        """The problem that leads to this one, if any of its costs needs to be led."""
        guide = self.with_losses(lambda cost: cost.guide)
        return None if guide is self else guide

    def without_rows_of(self, entries: Mapping[Key, np.ndarray]) -> Problem:
        """The same, less the rows that read these missing entries, which stop being unknowns."""
        masked = dict(self.masked)
        for number, rows in enumerate(self.layout.rows):
            for name, read in self.layout.reads[number]:
                if name in entries:
                    reached = entries[name][:, read]
                    masked[number] = masked.get(number, np.zeros((1, rows.size), bool)) | reached
        remaining = {
            name: mask & ~entries[name] if name in entries else mask
            for name, mask in self.noise.gaps.items()
        }
        return replace(self, masked=masked, noise=self.noise.with_gaps(remaining))


@lru_cache(maxsize=8)
def uneven(size: int, count: int) -> np.ndarray:
    """Some rows from all along, unevenly spaced so that a wave has no aliases among them."""
    jitter = np.random.default_rng(0).random(count)
    return ((np.arange(count) + jitter) * size / count).astype(int)


def _lengthened(piece: Piece, length: int) -> Piece:
    """A diagonal that ends early, with zeros up to the end."""
    values = np.pad(piece.values, [(0, 0), (0, length - piece.size)])
    return Piece(*piece[:4], length, values)
