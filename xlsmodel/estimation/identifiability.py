"""Parameters and noise levels that the data cannot tell apart."""

from __future__ import annotations

from itertools import compress

import numpy as np

from xlsmodel.blocks import Block, Key, Kind, error_key
from xlsmodel.errors import (
    ConvergenceError,
    DataError,
    IdentifiabilityError,
    XLSError,
    listed,
)
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.plan import Guess
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.step import holding, resting
from xlsmodel.estimation.starts.candidates import first_starts, further_starts
from xlsmodel.estimation.starts.collapse import has_collapsed, unseen
from xlsmodel.estimation.starts.race import inflation
from xlsmodel.estimation.starts.sampling import sample_of
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.determinants import generic_theta
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import stack
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.spec import Spec

# Two effects coincide if a parameter's error is this many times what it would be alone.
_MERGED = 1e5
# A level takes part in an unseen direction if it has this share of it.
_LEVEL_SHARE = 1e-3
# An eigenvalue below this, of the correlations between the levels' effects, is rounding error.
_DEPENDENT = 1e-10
# A coefficient of a moving average that cancels nothing.
_GENERIC = 0.3
# Differences cannot tell a curvature below the first from zero. The second is a part in a ridge.
_FLAT, _RIDGE_SHARE = 5e-6, 0.05


def merged_parameters(
    task: Task, local: LocalModel, member: int, least: float = _MERGED
) -> list[str]:
    """The parameters whose effects have come to coincide, as those of two equal poles do."""
    return declared_names(task, inflation(local)[member, : task.objective.plan.count] > least)


def declared_names(task: Task, is_chosen: np.ndarray) -> list[str]:
    """The user's names for some of the free parameters."""
    free = {*compress(task.objective.problem.kernel.free, is_chosen)}
    return [name for name in task.spec.parameters if free.intersection(task.pairing.of(name))]


def unidentified(task: Task, objective: Objective, run: Run) -> XLSError | None:
    """The error, if the data see and the constraints hold too little of one member's θ."""
    if not (names := declared_names(task, unseen(objective, run))):
        return None
    if len(names) > 1:
        cause = f"{listed(names)} cannot be told apart"
        advice = "Fix or drop one, or supply data that separate them"
    else:
        cause, advice = f"{names[0]} has no effect", "Fix it or drop it"
    if task.spec.groups.inner:
        cause += f" beside {listed(sorted(task.spec.groups.inner))} for each label"
    if has_collapsed(objective, run):
        return ConvergenceError(
            f"the fit did not converge: the search failed. It ended at a point where {cause}, "
            "which is not so elsewhere. Give start= with rough values of the parameters. If a "
            "good start ends here too, a model with fewer parameters fits as well."
        )
    if not objective.problem.kernel.linear_in_parameters:
        cause, advice = f"{cause} where the fit ended", f"{advice}, or give another start="
    return IdentifiabilityError(f"on these data, {cause}. {advice}.")


def undetermined_entries(task: Task, objective: Objective, phi: np.ndarray) -> XLSError | None:
    """The error, if the rows of one member leave some of its inner parameters open.

    On a curve that may be chance, which is no reason to lose all the other labels.
    """
    groups, problem = task.spec.groups, objective.problem
    if not (groups.inner and problem.kernel.linear_in_data):
        return None
    factor = eliminate(problem, phi).system.factor
    reached, names = factor.undetermined() if factor.deficient else {}, list[str]()
    for name in sorted(groups.inner):
        marks = reached.get(Block(Kind.GAP, task.pairing.of(name)[0]), [()])
        names += compress(groups.entries[name], marks[0])
    advice = "Fix or drop one, or supply data that separate them."
    cause = (
        f"{listed(names, 6)} cannot be told apart"
        if names[1:]
        else f"{listed(names)} has no effect"
    )
    return IdentifiabilityError(f"on these data, {cause}. {advice}") if names else None


def is_on_ridge(objective: Objective, run: Run) -> np.ndarray:
    """Whether a likelihood is flat along a line that moves both θ and the noise levels."""
    if not (objective.criterion.is_likelihood and objective.plan.levels > 1):
        return small.zeros(len(run.phi), bool)
    return _flattest(objective, run)[0] < _FLAT


def _flattest(objective: Objective, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The least curvature, as a share of those along the basis, and its direction."""
    local = run.local
    tangent = holding(local, resting(objective.region, run.phi))
    curvature = small.confined(local.whole_curvature, tangent)
    sizes = np.sqrt(np.abs(small.diagonal(curvature)))
    scaled = (curvature + curvature.mT) / (2 * sizes[:, :, None] * sizes[:, None])
    strengths, directions = np.linalg.eigh(small.tamed(scaled))
    return np.abs(strengths[:, 0]), directions[:, :, 0] / sizes


def confused_with_levels(task: Task, objective: Objective, run: Run) -> XLSError:
    """The error for one member that lies on such a ridge."""
    moves = np.abs(small.apply(run.local.basis, _flattest(objective, run)[1]) * run.local.norms)[0]
    is_moved, count = moves > _RIDGE_SHARE * moves.max(), objective.plan.count
    noise = objective.problem.noise
    if pair := next(compress(noise.links[::-1], is_moved[::-1]), None):
        return confused_correlation(task.spec, pair)
    levels = compress(noise.levels, is_moved[count:])
    names = [f"the noise level of {' with '.join(map(task.spec.called, keys))}" for keys in levels]
    names[:0] = declared_names(task, is_moved[:count])
    return IdentifiabilityError(
        f"on these data, {listed(names)} cannot be told apart. Give one of the levels, or make it "
        "zero by describing only the other errors."
    )


def confused_correlation(spec: Spec, pair: tuple[Key, Key]) -> XLSError:
    advice = (
        "Measure what a random slope multiplies from near its own mean"
        if spec.by_label
        else "Where one equation reads another's output, that other needs an input of its own, as "
        "an instrument"
    )
    return IdentifiabilityError(
        f"the correlation of {spec.called(*pair)} cannot be told from the other unknowns. "
        f"{advice}. Otherwise give the correlation as a number, or leave it out."
    )


def require_noise_in_rows(problem: Problem) -> None:
    """A row whose only noise is multiplied by zero, as in a blank, has no likelihood."""
    if not problem.kernel.coupled or not (
        exact := {*problem.spec.written} & {*problem.exact_equations}
    ):
        return
    problem = problem.take(np.arange(1))
    # The noise terms are off zero, since one may multiply another.
    entries = problem.values | {
        name: problem.values[name] + _GENERIC for name in problem.spec.noise
    }
    theta = np.abs(generic_theta(len(problem.kernel.free)))
    squares = Linearisation(problem, theta, entries).whitened.row_squares()
    for key, number in problem.layout.errors.items():
        if number not in exact & squares.keys():
            continue
        is_bare = (squares[number] == 0) & ~problem.masked.get(number, np.False_)
        for row in np.flatnonzero(is_bare)[:1]:
            raise DataError(
                f"{problem.layout.row_name(key, row)} has no noise, as the noise terms have no "
                "effect there. Drop that row, or add a noise term or an equation_sigma that has."
            )


def require_distinct_levels(objective: Objective, given: np.ndarray) -> None:
    """Refuse levels whose parts of Γ are linearly dependent, as far as P lets them be seen."""
    whole = short = objective.take(np.arange(1))
    while (sample := sample_of(short)) is not None:
        short = short.on(sample)
    phi = first_starts(short, given)[0]
    if short.problem.spec.latent and not phi.all():  # a zero would hide a latent variable
        is_linear = short.plan.guess is Guess.LATENT
        phi = further_starts(short)[0] if is_linear else np.where(phi == 0, _GENERIC, phi)
    if not (objective.evidence or objective.constraints):
        _require_spare_labels(whole.problem, phi)
    if _confused(Linearisation(short.problem, phi)) and (
        names := _confused(Linearisation(whole.problem, phi))
    ):
        raise IdentifiabilityError(
            f"the noise levels of {listed(names)} cannot be told apart: they change the scatter in "
            "the same way. Give all but one of them, or share one level under a tuple of names."
        )


def _require_spare_labels(problem: Problem, phi: np.ndarray) -> None:
    """Refuse the level of a random effect if θ can take up whatever its labels draw."""
    spec, count = problem.spec, len(problem.kernel.free)
    few = (name for name in spec.by_label.keys() & spec.noise if problem.sizes[name] <= count)
    for name in sorted(few):
        number = spec.noise_numbers[name]
        if (error_key(number),) not in problem.noise.levels:
            continue
        here = Linearisation(problem, phi)
        jacobian = here.derivatives(here.entries, 1).jacobian
        jacobian[number][count] = np.random.default_rng(0).normal(size=problem.sizes[number])
        products = here.system.factor.gram(jacobian)[0]
        sizes = np.sqrt(np.diagonal(products))
        strengths, directions = np.linalg.eigh(small.tamed(products / np.outer(sizes, sizes)))
        is_guilty = (np.abs(directions[:, strengths < _DEPENDENT]) > _LEVEL_SHARE).any(1)
        if is_guilty[count] and is_guilty[:count].any():
            rivals = listed([*compress(problem.kernel.free, is_guilty)], 6)
            raise IdentifiabilityError(
                f"on these data, the level of {name} cannot be estimated, since {rivals} can take "
                f"up any values of {name}. Give its sigma, or drop it."
            )


def _confused(linearisation: Linearisation) -> list[str]:
    """The levels that act alike on a random residual."""
    problem, draw = linearisation.problem, np.random.default_rng(0)
    sigmas = {row: np.sqrt(variance) for row, variance in linearisation.row_variances().items()}
    probe = {
        row: sigma * draw.normal(size=(1, problem.sizes[row])) for row, sigma in sigmas.items()
    }
    multipliers = linearisation.system.solve(probe).multipliers
    levels = problem.noise.levels
    columns = stack([part(multipliers) for part in linearisation.level_covariances], len(levels))
    products = linearisation.system.factor.gram(columns)[0]
    sizes = np.sqrt(np.diagonal(products))
    strengths, directions = np.linalg.eigh(small.tamed(products / np.outer(sizes, sizes)))
    guilty = (np.abs(directions[:, strengths < _DEPENDENT]) > _LEVEL_SHARE).any(1)
    owners = (levels[level] for level in np.flatnonzero(guilty))
    return [" with ".join(map(problem.spec.called, keys)) for keys in owners]
