"""The score of each reading of a curve, freed of its bias."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from xlsmodel.estimation.curves.grid import Grid, Readings
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector

# The mean over a reading's errors is taken with so many nodes each way; far corners are left out.
_NODES, _LEAST_NODE = 9, 1e-6
# The equation for the correction is ill-posed. Its ridge would leave this share of the bias, were
# the solution not refined once.
_RIDGE = 0.01
# Below this share of the variances that it was laid for, a grid is too coarse.
_LEAST_SHARE = 0.25
# Readings with one nearest point go in blocks of at most so many, and so many rows at a time.
_BLOCK, _STRETCH = 64, 4096


def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = hermegauss(_NODES)
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    kept = weights > _LEAST_NODE
    return np.reshape(np.meshgrid(nodes, nodes), (2, -1))[:, kept], weights[kept]


_OFFSETS, _WEIGHTS = _quadrature()


class _Curve(NamedTuple):
    """At some φ, for each point of the grid: x and y, their variances, and their slopes in θ."""

    points: np.ndarray
    variances: np.ndarray
    slopes: np.ndarray


class Scores:
    """Those of one member, in coordinates for which a step in φ is ``basis`` d."""

    def __init__(self, readings: Readings, grid: Grid) -> None:
        self._readings, self._grid = readings, grid
        self._count = count = len(readings.problem.kernel.free)
        self.rows, levels = readings.points.shape[1], len(readings.variances) - 1
        anchor = grid.anchor[: count + levels]
        nearest = grid.nearest(readings.points, readings.at(anchor))
        rows, self._is_real = _grouped(nearest)
        self.order = rows[self._is_real]  # the reading that each score belongs to
        self._points, self._near = readings.points[:, rows], nearest[rows[:, 0]]
        # Each row is given its class's mean variances, whose errors cancel to first order.
        members = grid.classes[nearest] == np.arange(len(grid.centres))[:, None]
        members |= ~members.any(1, keepdims=True)
        means = readings.variances @ (members / members.sum(1, keepdims=True)).T
        self._variances = means[..., grid.classes]
        shares = readings.variances[1:] / readings.at(anchor)
        self._level_units = np.square(shares).sum((1, 2)) ** -0.5
        self.basis = np.diag(np.r_[np.zeros(count), self._level_units])
        self.basis[:count, :count] = grid.basis[:count, :count]

    def __call__(self, phi: np.ndarray) -> tuple[np.ndarray, float]:
        """The scores (rows, len(φ)), and the squared distance of the readings from the curve."""
        grid, count = self._grid, self._count
        x = grid.points[0] + grid.flow @ (phi - grid.anchor[: len(phi)])[:count]
        values = self._readings.curve(x, phi)
        slopes = np.array([grid.flow, values[2:].T + values[1, :, None] * grid.flow])
        curve = _Curve(
            np.array([x, values[0]]),
            np.tensordot(np.r_[1.0, phi[count:]], self._variances, 1),
            slopes @ self.basis[:count, :count],
        )
        if (curve.variances < _LEAST_SHARE * np.exp(grid.centres[grid.classes].T)).any():
            return np.full((self.rows, len(phi)), np.nan), np.nan
        correction, scores, distances = self._correction(curve), [], []
        for near, posterior, score, distance in self._in_stretches(curve, self._points, self._near):
            scores.append(score - posterior @ correction[grid.neighbours[near]])
            distances.append(distance)
        return np.vstack(scores)[self._is_real], np.vstack(distances)[self._is_real].sum()

    def _correction(self, curve: _Curve) -> np.ndarray:
        """The a (points, len(φ)) for which E[P a] is the mean score at every true point."""
        neighbours, (size, width) = self._grid.neighbours, self._grid.neighbours.shape
        nodes = curve.points[..., None] + np.sqrt(curve.variances[..., None]) * _OFFSETS[:, None]
        stretches = self._in_stretches(curve, nodes, np.arange(size))
        parts = [(_WEIGHTS @ posterior, _WEIGHTS @ score) for _, posterior, score, _ in stretches]
        means, bias = map(np.vstack, zip(*parts, strict=True))
        rows = np.repeat(np.arange(size), width)
        pieces = [Piece(0, 0, rows, neighbours.ravel(), size * width, means.reshape(1, -1))]
        ridged = Stencil([*pieces, Piece(0, 0, 0, 0, size, _RIDGE)], {0: size})
        ones: Vector = {0: np.ones((1, size))}
        factor = factorise(ridged, scales=(ones, ones))
        first = factor.solve({0: bias.T[:, None]})[0]
        return (first + _RIDGE * factor.solve({0: first})[0])[:, 0].T

    def _in_stretches(
        self, curve: _Curve, points: np.ndarray, near: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """A part of ``near`` and its posterior, which then stays in the cache."""
        step = _STRETCH // points.shape[2]
        for part in (slice(first, first + step) for first in range(0, len(near), step)):
            yield near[part], *self._posterior(curve, points[:, part], near[part])

    def _posterior(
        self, curve: _Curve, points: np.ndarray, near: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Over the neighbours of a point ``near`` each block; and the mean score and cost under it.

        ``points`` are readings (2, blocks, size), and so one product serves a whole block.
        """
        around, sigmas = self._grid.neighbours[near], np.sqrt(curve.variances[:, near, None])
        origin = curve.points[:, near, None]
        points, true = (points - origin) / sigmas, (curve.points[:, around] - origin) / sigmas
        squares = np.square(true)
        odds = np.stack([*true, self._grid.log_weights[around] - squares.sum(0) / 2], 1)
        logs = np.stack([*points, np.ones_like(points[0])], -1) @ odds
        posterior = np.exp(np.subtract(logs, logs.max(-1, keepdims=True), out=logs), out=logs)
        posterior /= posterior.sum(-1, keepdims=True)

        in_x, in_y = np.moveaxis(curve.slopes[:, around], -1, 1) / sigmas[:, None]
        table = np.stack([*true, *squares, *in_x, *in_y, *(in_x * true[0] + in_y * true[1])], -1)
        means = np.moveaxis(posterior @ table, -1, 0)
        in_x, in_y, times_true = np.split(means[4:], 3)
        costs = points * (points - 2 * means[:2]) + means[2:4]
        in_levels = (self._variances[1:, :, near, None] / sigmas**2 * (costs - 1)).sum(1) / 2
        in_theta = points[0] * in_x + points[1] * in_y - times_true
        scores = [*in_theta, *(in_levels * self._level_units[:, None, None])]
        return posterior, np.stack(scores, -1), costs.mean(0)


def _grouped(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places (blocks, size) that share a label in each block, and which are no mere padding."""
    counts = np.bincount(labels)
    size = int(np.clip(len(labels) / np.count_nonzero(counts) / 3, 1, _BLOCK))
    blocks = -(-counts // size)
    owner = np.repeat(np.arange(len(counts)), blocks)
    places = size * (np.arange(len(owner)) - (blocks.cumsum() - blocks)[owner])[:, None]
    places = places + np.arange(size)
    is_real = places < counts[owner, None]
    return labels.argsort()[(counts.cumsum() - counts)[owner, None] + places * is_real], is_real
