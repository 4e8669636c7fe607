"""Inputs that answer the outputs, as in a closed loop."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xlsmodel.estimation.closed_loop import SEEN_MEAN, ClosedLoop
from xlsmodel.estimation.criteria import likelihood
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.reviews.sizes import NEGLIGIBLE, scale_of, with_levels
from xlsmodel.estimation.solvers.loop import Run, estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.starts.regression import Regression
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task
from xlsmodel.linalg import small
from xlsmodel.problem.feedback import SEEN
from xlsmodel.problem.problem import Problem

# The test takes so many lags beyond the model's own, and needs so many rows for each coefficient.
_MORE_LAGS, _ROWS_EACH = 3, 5
# Feedback is found at this chance. On more rows than this, what is not found does not matter much.
_CHANCE, _MOST_ROWS = 1e-4, 20_000
# A controller that is there takes some ten steps to fit.
_MOST_STEPS = 60
# It keeps the normal equations regular, and a smaller share of an input is rounding error.
_RIDGE = 1e-10


def may_feed_back(problem: Problem) -> bool:
    """Whether a closed loop would bias the fit, as it cannot with exact and complete readings."""
    spec, uncertain = problem.spec, problem.kernel.roles.uncertain
    is_recursion = spec.is_lagged and not (spec.doubt or spec.is_free_form or spec.by_label)
    inputs = spec.inputs.intersection(problem.layout.series)
    return bool(is_recursion and inputs and spec.sensors and uncertain & spec.measured)


@dataclass(frozen=True)
class Feedback(Review[dict[str, np.ndarray]]):
    cause = "the inputs answer the outputs, as in a closed loop"

    def finds(self, task: Task, run: Run) -> Finding[dict[str, np.ndarray]]:
        answers = _answering(task, run)
        return Finding(is_sound(run) & np.any([*answers.values()], axis=0), answers)

    @property
    def remedies(self) -> tuple[Remedy[dict[str, np.ndarray]], ...]:
        return (_with_controllers,)


def _answering(task: Task, run: Run) -> dict[str, np.ndarray]:
    """For each input, whether earlier residuals foretell it beyond its own past (Granger's test).

    In an open loop, its presumed values are independent of the residuals.
    """
    from scipy.special import fdtrc

    problem = task.objective.smoothed.problem
    if problem.length > _MOST_ROWS and problem.is_sequential:
        problem = problem.window(0, _MOST_ROWS)
    inner = eliminate(problem, run.phi)
    inputs = sorted(problem.spec.inputs.intersection(problem.layout.series))
    residuals, entries = _residuals(inner), inner.entries(inputs)
    lags = max(problem.spec.depths.values()) + _MORE_LAGS
    length = min(residual.shape[1] for residual in residuals)
    added, freedom = lags * len(residuals), length - lags * (2 + len(residuals))
    if length < _ROWS_EACH * lags * (1 + len(residuals)):
        return dict.fromkeys(inputs, small.zeros(len(run.phi), bool))

    def lagged(values: np.ndarray) -> np.ndarray:
        values = np.broadcast_to(values[:, -length:].astype(float), (len(run.phi), length))
        centred = values - values.mean(-1, keepdims=True)
        unit = np.nan_to_num(centred / small.norm(centred)[:, None])
        return sliding_window_view(unit, length - lags, axis=1)

    def is_foretold(values: np.ndarray, is_instant: bool) -> np.ndarray:
        own = lagged(values)
        earlier = (lagged(residual)[:, 1 - is_instant :][:, :lags] for residual in residuals)
        columns = np.concatenate([own[:, :-1], *earlier, own[:, -1:]], 1)
        products = columns @ columns.mT + _RIDGE * np.eye(columns.shape[1])
        parts = np.square(np.linalg.cholesky(small.tamed(products))[:, -1])
        ratio = parts[:, lags:-1].sum(-1) / added / (parts[:, -1] / freedom)
        return (fdtrc(added, freedom, ratio) < _CHANCE) & (parts[:, -1] > 1e3 * _RIDGE)

    found = {name: is_foretold(entries[name], name in problem.spec.instant) for name in inputs}
    # Where the model is imperfect, the presumed values of a noisy input take up its residuals.
    for name in (name for name in inputs if name in problem.noise.noisy and found[name].any()):
        found[name] &= is_foretold(problem.values[name], name in problem.spec.instant)
    return found


def _residuals(inner: InnerSolution) -> list[np.ndarray]:
    """Those of the readings. Unlike λ they hold no later row, but next to a gap."""
    blocks = inner.problem.noise.blocks
    return [*inner.linearisation.whitened(inner.standardised(blocks)).values()]


def _with_controllers(task: Task, run: Run, answers: dict[str, np.ndarray]) -> Refit | None:
    problem, region = task.objective.problem, task.objective.region
    spec, noise = problem.spec, problem.noise
    is_special = task.pairing.parts or noise.links or problem.is_stationary
    if (
        is_special
        or problem.structure.equation_losses
        or not isinstance(task.solver, Newton)
        or region.sphere
    ):
        return None
    if spec.known & problem.gaps.keys() or problem.layout.preceded:
        return None
    unsure = noise.noisy | problem.gaps.keys()
    inputs = tuple(name for name, found in answers.items() if found.any() or name in unsure)
    joint = task.by(likelihood(problem))
    loop = ClosedLoop.extending(joint.objective, inputs=inputs, hidden=np.zeros((1, 1)))
    brief = replace(task.solver, max_iter=min(task.solver.max_iter, _MOST_STEPS))
    found = estimate(loop.joint, brief, _start(loop, with_levels(task, run)))
    phi = np.where(is_sound(found)[:, None], found.phi[:, loop.is_own], np.nan)
    count, loop = loop.plan.count, replace(loop, hidden=found.phi[:, ~loop.is_own])
    whitening = small.inverse(run.local.basis[:, :count, :count])
    shift = small.apply(whitening, phi[:, :count] - run.phi[:, :count])
    is_needless = small.norm(shift) < NEGLIGIBLE * np.sqrt(scale_of(task, run))
    return Refit(replace(joint, objective=loop), phi, is_needless)


def _start(loop: ClosedLoop, phi: np.ndarray) -> np.ndarray:
    """With each controller from a regression on the readings."""
    problem, count = loop.joint.problem, loop.joint.plan.count
    start, is_hidden = loop.whole(phi), ~loop.is_own
    start[:, count:] = np.where(is_hidden[count:], 1.0, start[:, count:])
    start[:, :count] = np.where(
        is_hidden[:count], Regression(problem, start).theta, start[:, :count]
    )
    if SEEN in problem.kernel.free:
        start[:, problem.kernel.free.index(SEEN)] = SEEN_MEAN
    residuals = [*Linearisation(problem, start).residual.values()][-len(loop.inputs) :]
    start[:, -len(loop.inputs) :] = np.transpose([np.square(r).mean(-1) for r in residuals])
    return start
