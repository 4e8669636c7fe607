"""The entries of the inner parameters, which a fit holds among its true values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from xlsmodel.blocks import Block, Kind
from xlsmodel.caching import cached
from xlsmodel.errors import ModelError
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector
from xlsmodel.results.presumed import Presumed
from xlsmodel.results.uncertainty import Uncertainty

# The most entries whose joint covariance is worked out, and the numbers in one batch of solves.
MOST_JOINT, _BATCH = 3_000, 2_000_000


class OwnEntries:
    """Those of one fit. Its ``truth`` is at the estimate."""

    def __init__(self, uncertainty: Uncertainty, truth: Presumed) -> None:
        self._task, self._uncertainty, self._truth = uncertainty.task, uncertainty, truth
        self._inner = sorted(self._task.spec.groups.inner)
        self._parts = [part for name in self._inner for part in self._task.pairing.of(name)]

    def values(self, shared: Mapping[str, Any]) -> dict[str, Any]:
        """With the shared parameters, in the declared order."""
        return self._among(shared, self._truth.values, in_quadrature=False)

    def errors(self, shared: Mapping[str, Any]) -> dict[str, Any]:
        """The same for their standard errors."""
        truth, uncertainty = self._truth, self._uncertainty
        inner, problem = truth.inner, truth.problem
        root = inner.linearisation.root.rows_in(self._parts)
        variances = inner.system.variances(root)
        if problem.kernel.curved_in & problem.noise.noisy:  # H⁻¹ M H⁻¹, entry by entry
            curved = inner.curved.variances(root)
            variances = {n: np.where(v > 0, curved[n] ** 2 / v, 0.0) for n, v in variances.items()}
        effects, scale = truth.effects(uncertainty.root), uncertainty.scale[0]
        errors: Vector = {
            name: np.sqrt(scale * variances.get(name, 0.0) + effects.get(name, 0.0))
            + 0 * truth.values[name]
            for name in self._parts
        }
        return self._among(shared, errors, in_quadrature=True)

    def _among(self, shared: Mapping[str, Any], own: Vector, in_quadrature: bool) -> dict[str, Any]:
        spec, found = self._task.spec, dict(shared)
        for name, values in self._task.pairing.join(own, self._inner, in_quadrature).items():
            found |= zip(spec.groups.entries[name], values[0].tolist(), strict=True)
        return {name: found[name] for name in spec.reported}

    def covariance(self, shared: np.ndarray | None) -> np.ndarray:
        """That of all the parameters; for complex ones, the real and then the imaginary parts."""
        spec, pairing = self._task.spec, self._task.pairing
        entries = [entry for name in self._inner for entry in spec.groups.entries[name]]
        root = self.root(entries, shared)
        rows = dict(
            zip(
                (*self._task.objective.problem.kernel.free, *self.parts(entries)), root, strict=True
            )
        )
        parts = [
            pairing.of(name) if name in spec.parameters else self.parts([name])
            for name in spec.reported
        ]
        names = [each[side] for side in (0, 1) for each in parts if len(each) > side]
        root = np.array([rows.get(name, np.zeros(root.shape[1])) for name in names])
        return root @ root.T

    @cached
    def places(self) -> dict[str, tuple[str, int]]:
        """The variable that holds each entry, and its place there."""
        entries = self._task.spec.groups.entries
        return {entry: (name, k) for name in self._inner for k, entry in enumerate(entries[name])}

    def parts(self, entries: Iterable[str]) -> list[str]:
        """A name for each real number in these entries."""
        of = self._task.pairing.of
        return [
            f"{part}@{k}" for name, k in map(self.places.__getitem__, entries) for part in of(name)
        ]

    def root(self, entries: Sequence[str], shared: np.ndarray | None = None) -> np.ndarray:
        """R, for which R R' is the covariance of the free parameters and then of these entries.

        The parts of a complex entry follow each other. ``shared`` is R for the first alone, if that
        is not the default.
        """
        if len(entries) > MOST_JOINT:
            raise ModelError(
                f"that needs the covariance of {len(entries):,} entries, and the limit is "
                f"{MOST_JOINT:,}. stderr has their errors, and derived() takes any few of them."
            )
        of = self._task.pairing.of
        places = [(part, k) for n, k in map(self.places.__getitem__, entries) for part in of(n)]
        shared = self._uncertainty.root if shared is None else shared
        responses = self._truth.responses(self._truth.moves(shared))
        moved = _picked(responses, places, shared.shape[1]).T
        size = max(_BATCH // self._truth.problem.rows, 1)
        batches = (places[first : first + size] for first in range(0, len(places), size))
        covariance = np.vstack([self._columns(batch, places) for batch in batches])
        own = small.covariance_root(self._uncertainty.scale[0] * covariance)
        return np.block([[shared, np.zeros((len(shared), own.shape[1]))], [moved, own]])

    def _columns(self, batch: list[tuple[str, int]], places: list[tuple[str, int]]) -> np.ndarray:
        """The covariances of these entries with all, were θ known."""
        inner, problem = self._truth.inner, self._truth.problem
        force: Vector = {}
        for column, (name, place) in enumerate(batch):
            if (block := Block(Kind.GAP, name)) in problem.noise.free:
                if block not in force:
                    force[block] = np.zeros((len(batch), 1, problem.sizes[name]))
                force[block][column, 0, place] = problem.noise.free[block][0, place]
        steps = inner.system.solve({}, force).steps_in(problem.noise.free) if force else {}
        return _picked(inner.linearisation.root(steps), places, len(batch))


def _picked(stack: Vector, places: list[tuple[str, int]], count: int) -> np.ndarray:
    """(stack, places), with zeros for what is fixed."""
    zeros = np.zeros(count)
    return np.transpose([stack[n][:, 0, k] if n in stack else zeros for n, k in places])
