"""The Kalman filter of a linear recursion, with exact diffuse priors, compiled once and cached.

A covariance is a pair (finite, diffuse), which stands for finite + κ·diffuse as κ → ∞.
"""

from __future__ import annotations

import numpy as np

from xlsmodel.linalg.compiling import compiled

# A diffuse variance that falls below this share of its terms has cancelled.
_CANCELLED = 1e-11
# An entry whose variance has fallen below this share of its prior one has nothing more to learn.
_DETERMINED = 1e-13


@compiled
def kalman(
    mean: np.ndarray,
    covariance: np.ndarray,
    matrices: np.ndarray,
    offsets: np.ndarray,
    noise: np.ndarray,
    readings: np.ndarray,
    only_diffuse: bool,
    means: np.ndarray,
    covariances: np.ndarray,
) -> np.ndarray:
    """Advance the states (members, size) and their covariances (members, 2, size, size) in place.

    Each step makes new entries, ``matrices`` · state + ``offsets`` + ``noise``, whose arrays begin
    (members, steps). The last of them are then seen to equal ``readings``, where those are not
    NaN, and the others enter the state at its front. With ``only_diffuse``, a reading is used only
    where nothing else determines it. ``means`` and ``covariances`` take the state after each
    step, if they have room.

    Returns the mean, finite variance and diffuse variance of the new entries before the readings.
    """
    members, steps, count, size = matrices.shape
    entering, whole = count - readings.shape[2], count + size
    predicted = np.empty((3, members, steps, count))
    x, joint, gains = np.empty(whole), np.empty((2, whole, whole)), np.empty((2, whole))
    kept = np.concatenate((np.arange(entering), np.arange(count, whole)))[:size]
    for member in range(members):
        for t in range(steps):
            parts = 1
            for i in range(size):
                x[count + i] = mean[member, i]
                parts = 2 if covariance[member, 1, i, i] != 0 else parts
            for i in range(count):
                parts = 2 if noise[member, t, 1, i, i] != 0 else parts
                x[i] = offsets[member, t, i]
                for k in range(size):
                    if matrices[member, t, i, k] != 0:
                        x[i] += matrices[member, t, i, k] * x[count + k]
            for part in range(parts):
                _extend(joint, covariance, matrices, noise, member, t, part)
            for i in range(count):
                predicted[0, member, t, i], predicted[1, member, t, i] = x[i], joint[0, i, i]
                predicted[2, member, t, i] = joint[1, i, i] if parts == 2 else 0.0
            for i in range(entering, count):
                surprise = readings[member, t, i - entering] - x[i]
                if np.isnan(surprise):
                    continue
                if parts == 2 and joint[1, i, i] > 0:
                    _diffuse_update(x, joint, gains, i, surprise)
                elif not only_diffuse and joint[0, i, i] > _DETERMINED * predicted[1, member, t, i]:
                    _update(x, joint, gains, i, surprise)
            for i in range(size):
                mean[member, i] = x[kept[i]]
                for part in range(parts):
                    for j in range(size):
                        covariance[member, part, i, j] = joint[part, kept[i], kept[j]]
            if len(means):
                means[member, t], covariances[member, t] = mean[member], covariance[member]
    return predicted


@compiled
def _extend(
    joint: np.ndarray,
    covariance: np.ndarray,
    matrices: np.ndarray,
    noise: np.ndarray,
    member: int,
    t: int,
    part: int,
) -> None:
    """One part of the covariance of the new entries, followed by the state."""
    count, size = matrices.shape[2:]
    for i in range(size):
        for j in range(size):
            joint[part, count + i, count + j] = covariance[member, part, i, j]
    for i in range(count):
        gross = 0.0
        for j in range(size):
            joint[part, i, count + j] = 0.0
        for k in range(size):
            weight = matrices[member, t, i, k]
            if weight != 0:
                gross += weight**2 * covariance[member, part, k, k]
                for j in range(size):
                    joint[part, i, count + j] += weight * covariance[member, part, k, j]
        for j in range(size):
            joint[part, count + j, i] = joint[part, i, count + j]
        for j in range(i + 1):
            total = noise[member, t, part, i, j]
            for k in range(size):
                total += joint[part, i, count + k] * matrices[member, t, j, k]
            joint[part, i, j] = joint[part, j, i] = total
        if part and joint[1, i, i] <= _CANCELLED * gross:
            joint[1, i, :] = joint[1, :, i] = 0.0


@compiled
def _update(
    x: np.ndarray, joint: np.ndarray, gains: np.ndarray, seen: int, surprise: float
) -> None:
    variance = joint[0, seen, seen]
    for i in range(len(x)):
        gains[0, i] = joint[0, seen, i]
    for i in range(len(x)):
        gain = gains[0, i] / variance
        if gain != 0:
            x[i] += gain * surprise
            for j in range(len(x)):
                joint[0, i, j] -= gain * gains[0, j]


@compiled
def _diffuse_update(
    x: np.ndarray, joint: np.ndarray, gains: np.ndarray, seen: int, surprise: float
) -> None:
    """The limit of ``_update`` for a reading whose prior is diffuse."""
    variance, diffuse = joint[0, seen, seen], joint[1, seen, seen]
    for i in range(len(x)):
        gains[0, i], gains[1, i] = joint[0, seen, i], joint[1, seen, i] / diffuse
    for i in range(len(x)):
        x[i] += gains[1, i] * surprise
        for j in range(len(x)):
            joint[0, i, j] += gains[1, i] * (gains[1, j] * variance - gains[0, j])
            joint[0, i, j] -= gains[0, i] * gains[1, j]
            joint[1, i, j] -= gains[1, i] * gains[1, j] * diffuse
    for i in range(len(x)):
        if joint[1, i, i] <= _CANCELLED * gains[1, i] ** 2 * diffuse:
            joint[1, i, :] = joint[1, :, i] = 0.0
