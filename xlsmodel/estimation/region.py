"""Where φ may lie: between bounds, and on the unit sphere of the normalised parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

_UNBOUNDED = np.array([[[-np.inf], [np.inf]]])


@dataclass(frozen=True)
class Region:
    """``bounds`` is (members or 1, 2, len(φ)), lower and then upper.

    ``sphere`` lists the normalised parameters. If they are complex, ``is_complex`` is set and the
    real parts come first; their common phase is then held too.
    """

    bounds: np.ndarray | None = None
    sphere: tuple[int, ...] = ()
    is_complex: bool = False

    def take(self, members: np.ndarray) -> Region:
        if self.bounds is None or len(self.bounds) == 1:
            return self
        return replace(self, bounds=self.bounds[members])

    def box(self, count: int) -> np.ndarray:
        """The bounds of the first ``count`` entries of φ, infinite where there are none."""
        return np.tile(_UNBOUNDED, count) if self.bounds is None else self.bounds[..., :count]

    def resized(self, count: int, levels: int, signed: int = 0) -> Region:
        """For ``count`` parameters, and ``levels`` that are not negative but for the last few."""
        if self.bounds is None and not levels:
            return self
        bounds = self.box(count)
        variances = np.tile([[[0.0], [np.inf]]], (len(bounds), 1, levels))
        variances[:, 0, levels - signed :] = -np.inf
        return replace(self, bounds=np.concatenate([bounds, variances], axis=-1))

    def holding(self, held: np.ndarray, phi: np.ndarray) -> Region:
        """The same, with the entries of φ that the mask marks held at their values."""
        bounds = _UNBOUNDED if self.bounds is None else self.bounds
        return replace(self, bounds=np.where(held[..., None, :], phi[:, None], bounds))

    def releasing(self, freed: np.ndarray) -> Region:
        """The same, with no bounds on the entries of φ that the mask marks."""
        box = self.box(freed.shape[-1])
        return replace(self, bounds=np.where(freed[..., None, :], _UNBOUNDED, box))

    def nearest(self, phi: np.ndarray) -> np.ndarray:
        if self.sphere:
            phi = phi.copy()
            phi[:, self.sphere] /= np.linalg.norm(phi[:, self.sphere], axis=1, keepdims=True)
        return phi if self.bounds is None else phi.clip(self.bounds[:, 0], self.bounds[:, 1])

    def normals(self, phi: np.ndarray) -> np.ndarray:
        """The directions (members, 1 or 2, len(φ)) in which the sphere allows no step."""
        normals = np.zeros((len(phi), 1 + self.is_complex, phi.shape[1]))
        radius = normals[:, 0, self.sphere] = phi[:, self.sphere]
        if self.is_complex:
            real, imaginary = np.split(radius, 2, axis=1)
            normals[:, 1, self.sphere] = np.hstack([-imaginary, real])
        return normals
