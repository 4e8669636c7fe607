"""The ends of the intervals of a batch of fits, as arrays (members, 2, free parameters)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlsmodel.errors import ConvergenceError, ModelError, suggestion
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Task
from xlsmodel.results.confidence.profiles import (
    BriefProfiles,
    Profiles,
    levels_follow,
    why_no_profile,
)
from xlsmodel.results.confidence.rough_levels import has_group_levels, has_rough_levels, own_heights
from xlsmodel.results.confidence.weak_levels import swayed
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.simulation.parallel import batches, distribute

METHODS = ("auto", "wald", "profile")


def require_method(method: object, known: Sequence[str] = METHODS) -> None:
    if not isinstance(method, str) or method not in known:
        raise ModelError(f"there is no method {method!r}. {suggestion(method, known)}")


def require_convergence(fit: Estimates) -> None:
    if not fit.converged:
        raise ConvergenceError(
            "the fit did not converge, so there is no estimate to put an interval around. "
            "Give start=, or raise max_iter.",
            fit,
        )


def limits(
    fits: Uncertainty, heights: np.ndarray, method: str, n_jobs: int | None, progress: bool
) -> np.ndarray:
    """``heights`` are the half-widths of each member's Wald intervals, in standard errors."""
    count = fits.task.objective.plan.count
    if method == "profile":
        return _crossings(
            fits, heights, is_sound(fits.run)[:, None].repeat(count, 1), n_jobs, progress
        )
    if method == "wald":
        return wald(fits.task, fits.run.phi, fits.errors, heights)
    errors = fits.errors[:, :count]
    if (is_rough := has_rough_levels(fits)).any():
        ratios = own_heights(fits, heights) / heights[:, None]
        errors = errors * np.where(is_rough[:, None], ratios, 1.0)
    if has_group_levels(fits):
        return wald(fits.task, fits.run.phi, errors, heights)
    marks, wider = swayed(fits)
    plain = wald(fits.task, fits.run.phi, np.where(marks, wider, errors), heights)
    if not marks.any() or not profile_helps(fits.task):
        return plain
    kind = Profiles if fits.task.objective.plan.levels else BriefProfiles
    ends = _crossings(fits, heights, marks, n_jobs, progress, kind)
    return np.where(np.isnan(ends), plain, ends)


def profile_helps(task: Task) -> bool:
    """Whether there is a profile, and it allows for the noise levels."""
    return levels_follow(task.objective) and not why_no_profile(task.objective)


def wald(task: Task, phi: np.ndarray, errors: np.ndarray, heights: np.ndarray) -> np.ndarray:
    count = task.objective.plan.count
    reach = heights[:, None, None] * np.array([[-1], [1]]) * errors[:, None, :count]
    return within_bounds(task, phi[:, None, :count] + reach)


def within_bounds(task: Task, ends: np.ndarray) -> np.ndarray:
    bounds = task.objective.region.box(ends.shape[-1])
    return ends.clip(bounds[:, :1], bounds[:, 1:])


def _crossings(
    fits: Uncertainty,
    heights: np.ndarray,
    wanted: np.ndarray,
    n_jobs: int | None,
    progress: bool,
    kind: type[Profiles] = Profiles,
) -> np.ndarray:
    """The profile intervals that are wanted, and NaN for the rest."""
    ends = np.full((len(wanted), 2, wanted.shape[1]), np.nan)
    owners, sides, moved = places = np.nonzero(wanted[:, None].repeat(2, 1))
    jobs = [
        (kind, fits.take(owners[batch]), moved[batch], 2 * sides[batch] - 1, heights[owners[batch]])
        for batch in batches(len(moved), fits.task.problem.rows)
    ]
    if jobs:
        ends[places] = np.concatenate(distribute(_cross, jobs, n_jobs, progress))
    return ends


def _cross(
    kind: type[Profiles],
    fits: Uncertainty,
    moved: np.ndarray,
    sides: np.ndarray,
    heights: np.ndarray,
) -> np.ndarray:
    return kind(fits, moved).crossings(sides, heights)
