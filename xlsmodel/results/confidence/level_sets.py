"""The profile of a derived quantity: the criterion's least value on each of its level sets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import EPSILON, LocalModel, Objective, along
from xlsmodel.estimation.plan import Plan
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.solvers.loop import Run, estimate
from xlsmodel.estimation.solvers.step import resting
from xlsmodel.linalg import small
from xlsmodel.results.confidence.profiles import REFIT, Profiles
from xlsmodel.results.quantities import Quantity, real_parts
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.simulation.parallel import batches

# Newton's method has so many steps to come within this share of a standard error of a level set.
_MOST_STEPS, _REACHED = 30, 1e-10
# A direction that the bounds shorten to this share is barred.
_BARRED = 1e-7
# Shares of the way back from a singular point. A bounded quantity changes ever less between them.
_APPROACH, _FADING = (0.0, 1e-6, 1e-4, 1e-2, 1.0), 0.9
# A value that is off by this share of itself and of its error is not the one that was sought.
_MISSED = 1e-6


def profile_ends(
    fit: Uncertainty, quantity: Quantity, wanted: np.ndarray, height: float
) -> np.ndarray:
    """The low and the high ends for the entries that are wanted, and NaN for the rest."""
    count = fit.task.objective.plan.count
    theta, moves = fit.run.phi[0, :count], np.sqrt(fit.scale[0]) * fit.run.local.basis[0]
    surfaces = _Surfaces(quantity, moves[:count, :count])
    value = quantity.value(theta)
    centres = real_parts(value, value.ndim)
    is_wanted = np.resize(wanted, len(centres)) & np.isfinite(centres)
    # What no free parameter moves is its own interval.
    is_moved = surfaces.gradients(theta).any(0)
    ends = np.tile(np.where(is_wanted & ~is_moved, centres, np.nan), (2, 1))
    sides, entries = np.nonzero(np.tile(is_wanted & is_moved, (2, 1)))
    for batch in batches(len(entries), fit.task.problem.rows):
        side, entry = sides[batch], entries[batch]
        profiles = _OfQuantity(fit.take(np.zeros(len(entry), int)), entry, surfaces)
        ends[side, entry] = profiles.crossings(2 * side - 1, np.full(len(entry), height))
    if np.iscomplexobj(value):  # a sum would turn an infinite end into NaN
        ends = np.stack(np.split(ends, 2, 1), -1).view(complex)
    return ends.reshape(2, *value.shape)


class _Surfaces(NamedTuple):
    """The level sets of each real entry of a quantity. ``moves`` span a standard error of θ."""

    quantity: Quantity
    moves: np.ndarray

    def gradients(self, theta: np.ndarray) -> np.ndarray:
        """(θ, entries)."""
        effects = self.quantity.effects(theta, self.moves)
        return small.inverse(self.moves.T[None])[0] @ real_parts(effects, effects.ndim - 1)

    def values(self, entries: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """One entry for each member; NaN where the quantity has no value."""
        found = np.full(len(phi), np.nan)
        for member in np.flatnonzero(np.isfinite(phi).all(-1)):
            try:
                value = self.quantity.value(phi[member, : len(self.moves)])
            except (ArithmeticError, ValueError):  # a function's own way of leaving its domain
                continue
            found[member] = real_parts(value, value.ndim)[entries[member]]
        return found

    def normals(self, entries: np.ndarray, phi: np.ndarray) -> np.ndarray:
        found, count = np.zeros(phi.shape), len(self.moves)
        for member in np.flatnonzero(np.isfinite(self.values(entries, phi))):
            found[member, :count] = self.gradients(phi[member, :count])[:, entries[member]]
        return found

    def nearest(
        self, entries: np.ndarray, phi: np.ndarray, targets: np.ndarray, region: Region
    ) -> np.ndarray:
        """φ on these level sets, within its bounds; NaN where there is no way there."""
        phi, count = region.nearest(phi), len(self.moves)
        for _ in range(_MOST_STEPS):
            normals = self.normals(entries, phi)[:, :count]
            misses, effects = targets - self.values(entries, phi), normals @ self.moves
            rounding = 4 * EPSILON * (np.abs(targets) + np.abs(normals * phi[:, :count]).sum(-1))
            is_on = np.abs(misses) <= _REACHED * small.norm(effects) + rounding
            if (is_on | np.isnan(misses)).all():
                break
            held = resting(region, phi)[:, :count]
            free = small.apply(small.projector(self.moves * held[:, :, None]), effects)
            # If the held parameters are the only way, they may be on their way off their bounds.
            is_barred = (small.norm(free) < _BARRED * small.norm(effects))[:, None]
            free = np.where(is_barred, effects, free)
            step = free @ self.moves.T * (misses / np.vecdot(free, effects))[:, None]
            step = np.where(is_on[:, None] | (held & ~is_barred), 0.0, step)
            step = np.pad(step, [(0, 0), (0, phi.shape[1] - count)])
            for _ in range(_MOST_STEPS):  # a whole step may pass a pole, or leave the domain
                trial = region.nearest(phi + step)
                is_nearer = np.abs(targets - self.values(entries, trial)) < np.abs(misses)
                if (is_done := is_nearer | is_on | np.isnan(misses)).all():
                    break
                step[~is_done] /= 2
            phi = np.where((is_nearer | is_on)[:, None], trial, np.nan)
        return np.where(is_on[:, None], phi, np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class _OnSurfaces(Objective):
    """Another objective, with one entry of a quantity held at a target in each member."""

    whole: Objective
    surfaces: _Surfaces
    entries: np.ndarray
    targets: np.ndarray

    @cached
    def plan(self) -> Plan:
        return self.whole.plan

    def take(self, members: np.ndarray) -> Self:
        held = {"entries": self.entries[members], "targets": self.targets[members]}
        return replace(super().take(members), whole=self.whole.take(members), **held)

    def nearest(self, phi: np.ndarray) -> np.ndarray:
        return self.surfaces.nearest(self.entries, phi, self.targets, self.region)

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        local = self.whole(phi, warm, basis)
        normals = self.surfaces.normals(self.entries, phi)[:, None] @ local.basis @ local.tangent
        return along(local, local.tangent @ small.projector(normals))


class _OfQuantity(Profiles):
    """Member i moves entry ``moved[i]`` of a quantity."""

    def __init__(self, fits: Uncertainty, moved: np.ndarray, surfaces: _Surfaces) -> None:
        self._surfaces = surfaces
        super().__init__(fits, moved)

    def _values(self, members: np.ndarray, phi: np.ndarray) -> np.ndarray:
        return self._surfaces.values(self.moved[members], phi)

    def _normals(self, members: np.ndarray, phi: np.ndarray) -> np.ndarray:
        return self._surfaces.normals(self.moved[members], phi)

    def _walls(self, sides: np.ndarray) -> np.ndarray:
        return sides * np.inf

    def _ends(self, found: np.ndarray, phi: np.ndarray, sought: np.ndarray) -> np.ndarray:
        """Where the slope is infinite, as that of a root at zero, φ is near every level set.

        The quantity then ends at its value there, unless it grows on as a logarithm does.
        """
        value, near, middle, far, centre = (
            self._values(np.arange(len(phi)), phi + share * (self._centre - phi))
            for share in _APPROACH
        )
        is_singular = np.abs(sought - value) > _MISSED * (self._errors + np.abs(value))
        is_bounded = np.abs(near - middle) < _FADING * np.abs(middle - far)
        limit = np.where(is_bounded, value, np.copysign(np.inf, sought - centre))
        return np.where(is_singular, limit, found)

    def _start(self, members: np.ndarray, phi: np.ndarray, values: np.ndarray) -> np.ndarray:
        region = self._objective.region.take(members)
        return self._surfaces.nearest(self.moved[members], phi, values, region)

    def _refit(self, members: np.ndarray, start: np.ndarray) -> Run:
        whole, targets = self._objective.take(members), self._values(members, start)
        held = _OnSurfaces.extending(
            whole,
            whole=whole,
            surfaces=self._surfaces,
            entries=self.moved[members],
            targets=targets,
        )
        run = estimate(held, REFIT, start)
        # A test of the quantity needs the local model across its level set too.
        return run._replace(local=whole(run.phi))

    def _held(self, members: np.ndarray, phi: np.ndarray) -> np.ndarray:
        return np.zeros(phi.shape, bool)
