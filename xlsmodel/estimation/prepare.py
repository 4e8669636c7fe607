"""From tables and options to a Task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed, suggestion
from xlsmodel.estimation.auto import choose_criterion, choose_reviews, choose_solver
from xlsmodel.estimation.basis import require_basis
from xlsmodel.estimation.blur import first_blur
from xlsmodel.estimation.counts import require_likelihood_of_counts, solved_for_means
from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.filtered import Filtered, can_filter
from xlsmodel.estimation.group_starts import started
from xlsmodel.estimation.groups import require_one_series, require_rows_in_groups, with_labels
from xlsmodel.estimation.identifiability import require_noise_in_rows
from xlsmodel.estimation.limits import require_likelihood_of_limits
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.rows import rows_for
from xlsmodel.estimation.solvers.convex import with_signals
from xlsmodel.estimation.starts.sensors import with_sensed_states
from xlsmodel.estimation.starts.straight import with_straightened_states
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.prior import priors
from xlsmodel.problem.build import Built, build_problem, parameter_names
from xlsmodel.problem.constraints import Constraints, read_constraints
from xlsmodel.problem.formula_loss import Loss
from xlsmodel.problem.gaps import informative
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import read_columns
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.spec import Spec


def prepare(spec: Spec, tables: Sequence[Table], options: Options) -> Task:
    """Validate the data and options, and choose the criterion and the solver."""
    require_criterion(options.criterion)
    spec = with_labels(solved_for_means(spec, options), tables, options)
    columns = read_columns(spec, tables, options.columns)
    require_one_series(spec, tables, columns)
    problem, pairing, start = build_problem(spec, columns, tables, options)
    suggested = None
    if spec.states:
        problem = with_sensed_states(problem)
        if not start.keys() >= {*problem.kernel.free}:
            problem = with_straightened_states(problem)
    if spec.groups.of or (spec.noise and spec.is_static):
        problem, suggested = started(
            prepare, spec, columns, options, Built(problem, pairing, start)
        )
    if problem.kernel.cornered:
        # There is no likelihood until the corners are blurred.
        sharp = options._replace(criterion="debiased") if options.criterion == "ml" else options
        task = planned(spec, Built(problem, pairing, start), sharp, suggested)
        problem = replace(problem, blur=first_blur(task))
    task = planned(spec, Built(problem, pairing, start), options, suggested)
    if spec.latent:
        require_basis(task)
    return replace(task, reviews=reviews) if (reviews := choose_reviews(task)) else task


def require_criterion(name: object) -> None:
    if not isinstance(name, str) or name not in ("auto", *CRITERIA):
        raise ModelError(f"there is no criterion {name!r}. {suggestion(name, ['auto', *CRITERIA])}")


def planned(
    spec: Spec, built: Built, options: Options, suggested: np.ndarray | None = None
) -> Task:
    """The task for a problem, with no reviews. ``suggested`` is as for an Objective."""
    problem, pairing, start = built
    if problem.limits:
        require_likelihood_of_limits(informative(problem), options)
    if problem.noise.counted:
        require_likelihood_of_counts(problem, options)
    if options.criterion != "auto":
        problem = CRITERIA[options.criterion].view(problem)
    used = informative(problem)
    _require_errors(used, options)
    if spec.noise and problem.spec.is_static and used.kernel.free:
        require_noise_in_rows(used)
    if used.noise.losses:
        _require_known_ratios(used)
    free = used.kernel.free
    constraints = Constraints()
    if options.constraints is not None or options.penalty is not None:
        constraints = read_constraints(spec, options.constraints, options.penalty, free, used.fixed)
        constraints = with_signals(problem, constraints)
        used = informative(problem, constraints.signals)
    solver = choose_solver(options.solver, used, constraints, pairing.whole(spec, used.kernel))
    criterion = choose_criterion(options, used, solver, constraints)
    if problem.gaps or problem.noise.counted:
        used = rows_for(problem, constraints.signals, criterion)
    evidence = priors(spec, pairing, free, options)
    # One level that scales everything does not move the minimum of the cost, and follows from it.
    scaled = used.noise.has_one_scale and not (criterion.terms or evidence or _needs_level(used))
    levels = 0 if scaled else len(used.noise.levels)
    region = _region(spec, pairing, used, options.normalize, constraints).resized(len(free), levels)
    if not (region.sphere or evidence or constraints.rule_out_zero):
        _require_scale(spec, pairing, used)
    if not constraints.need_cvxpy:
        held = bool(region.sphere) + region.is_complex + sum(each.rows for each in evidence)
        if spec.groups.entries and (free or used.gaps):
            require_rows_in_groups(spec, pairing, used, options)
        _require_rows(used, max(len(free) - held, 0))
    objective = Objective(
        used, criterion, region, bool(levels), constraints, evidence, suggested=suggested
    )
    if spec.noise and can_filter(objective):
        objective = Filtered.extending(objective)
    return Task(spec, pairing, options, problem, objective, solver, start)


def _needs_level(problem: Problem) -> bool:
    """Whether a loss has a threshold, which only a known level can place."""
    return any(loss.is_smooth for loss in problem.noise.losses.values())


def _region(
    spec: Spec, pairing: Pairing, problem: Problem, normalize: object, constraints: Constraints
) -> Region:
    free = problem.kernel.free
    box = constraints.box(free)
    if normalize is None:
        return Region(box)
    parts = [pairing.of(name) for name in parameter_names(spec, normalize, "normalize")]
    names = [pair[side] for side in (0, 1) for pair in parts if len(pair) > side]
    if not names or not set(names) <= set(free):
        raise ModelError("normalize needs at least one parameter, and none that is also fixed.")
    return Region(box, tuple(map(free.index, names)), len(names) == 2 * len(parts))


def _require_scale(spec: Spec, pairing: Pairing, problem: Problem) -> None:
    # A parameter that is fixed at zero anchors nothing.
    anchors = {name: value for name, value in problem.fixed.items() if value}
    anchored = problem if anchors == problem.fixed else replace(problem, fixed=anchors)
    scalable = anchored.kernel.scalable.intersection(problem.kernel.free)
    if names := [name for name in spec.parameters if pairing.of(name)[0] in scalable]:
        raise ModelError(
            f"the model is homogeneous: with {listed(names)} all zero, it fits any data. Set "
            f"its scale with fixed={{{names[0]!r}: 1}} or normalize={' '.join(names)!r}."
        )


def _require_errors(problem: Problem, options: Options) -> None:
    noisy, errors = problem.noise.noisy, problem.layout.errors.keys()
    if not noisy:
        if options.criterion in ("tls", "stls"):
            spec = problem.original.spec
            measured = tuple(sorted(spec.fallible))
            raise ModelError(
                f'criterion="{options.criterion}" puts all the error in the measurements, but none '
                "has a sigma. Give one to each noisy variable, or share an unknown level with "
                f"sigma={{{measured}: xm.ESTIMATE}}."
            )
        raise ModelError(
            "the equations and the measurements are all exact, so nothing can absorb a misfit. "
            "Give a sigma, or equation_sigma=xm.ESTIMATE."
        )
    if options.loss is not None and not noisy - errors:
        raise ModelError(
            "loss applies to measurement errors, and there are none. Use equation_loss."
        )
    if options.equation_loss is not None and not noisy & errors:
        raise ModelError("equation_loss applies to equation errors, and there are none. Use loss.")


def _require_known_ratios(problem: Problem) -> None:
    """The mean of a formula is worked out for independent rows, and would mislead a recursion."""
    noise = problem.noise
    is_recursion = problem.spec.rows_overlap and problem.kernel.coupled & problem.spec.outputs
    has_formula = any(isinstance(loss, Loss) for loss in noise.losses.values())
    if is_recursion and has_formula and noise.levels and not noise.has_one_scale:
        raise ModelError(
            "under xm.Loss, a level that is estimated beside other errors would bias a noisy "
            "recursion. Give the sigmas, if only up to a factor with absolute_sigma=False, or use "
            "xm.Huber()."
        )


def _require_rows(problem: Problem, parameters: int) -> None:
    in_use = problem.rows - sum(masked.sum(-1).min() for masked in problem.masked.values())
    levels = len(problem.noise.levels)
    if in_use < max(parameters + levels, 1):
        also = f" and {levels} noise level{'s' * (levels > 1)}" * bool(levels)
        raise DataError(
            f"there are too few rows: {in_use} complete enough to use, for {parameters} "
            f"parameter{'s' * (parameters != 1)}{also}."
        )
