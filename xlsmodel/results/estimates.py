"""The numbers of one fit, in the user's names and shapes. Each is worked out on first use."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.caching import cached, without_cached
from xlsmodel.errors import ModelError
from xlsmodel.estimation.failure import faults
from xlsmodel.estimation.reviews.settle import settle
from xlsmodel.estimation.solvers.loop import Run, Status
from xlsmodel.estimation.starts.rivals import rivals
from xlsmodel.estimation.task import Task
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.conditional import given_first_states, given_groups
from xlsmodel.problem.counts import with_proper_starts
from xlsmodel.problem.input.records import AS_GIVEN, Reading
from xlsmodel.problem.uncertainties import Relative
from xlsmodel.results.clusters import NO_TABLES, SourceTables
from xlsmodel.results.counts import chance_of_deviance
from xlsmodel.results.goodness import costs, log_likelihood
from xlsmodel.results.limits import BeyondLimits
from xlsmodel.results.named import Named, frozen
from xlsmodel.results.own_entries import OwnEntries
from xlsmodel.results.presumed import Presumed
from xlsmodel.results.uncertainty import Uncertainty
from xlsmodel.results.unpack import by_equation, by_parameter, by_variable, given_parameters

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from xlsmodel.arguments import Parameters

quietly = np.errstate(all="ignore")


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """A task of one member, and its run. ``listed`` says that the records came as a list."""

    task: Task
    run: Run
    listed: bool = False
    reading: Reading = AS_GIVEN
    tables: SourceTables = NO_TABLES

    __getstate__ = without_cached

    @cached
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.task, self.run)

    @cached
    @quietly
    def truth(self) -> Presumed:
        problem = self.task.objective.on(self.task.problem).smoothed.problem
        phi, details = self.run.phi, self.run.details
        if problem.limits:
            return BeyondLimits(problem, phi)
        if self.task.objective.criterion.is_likelihood:
            problem = with_proper_starts(problem)
        if not details.standardised:
            return Presumed(problem, phi)
        return Presumed(problem, phi, details.standardised, details.determined)

    def rivals(self) -> np.ndarray:
        """Other values of the free parameters that may fit as well."""
        return rivals(self.task.objective.smoothed, self.run.phi)

    @property
    def criterion(self) -> str:
        """The criterion that ran."""
        return self.task.objective.criterion.name

    @property
    def solver(self) -> str:
        """The solver that ran."""
        return self.task.solver.name

    @property
    def converged(self) -> bool:
        """Whether the estimate passed the test of stationarity."""
        return bool(self.run.status[0] == Status.CONVERGED)

    @property
    def history(self) -> np.ndarray:
        """The objective at each iteration of the run that gave the estimate."""
        return frozen(self.run.history[0])

    @cached
    def params(self) -> Named[Any]:
        """parameter → estimate."""
        shared = by_parameter(self.task, self.run.phi[0], self.task.problem.fixed)
        return Named(self.own.values(shared) if self.own else shared)

    @cached
    def own(self) -> OwnEntries | None:
        """The entries of the parameters that have too many labels to be in θ."""
        return OwnEntries(self.uncertainty, self.truth) if self.task.spec.groups.inner else None

    @cached
    def groups(self) -> Named[tuple[Hashable, ...]]:
        """group → its labels, in the order of its parameters' entries and of its noise terms'."""
        return Named({by: (*each.values(),) for by, each in self.task.spec.groups.labels.items()})

    @cached
    @quietly
    def stderr(self) -> Named[float]:
        """parameter → standard error. NaN on a bound, where none is meaningful; 0 if fixed."""
        fixed = dict.fromkeys(self.task.problem.fixed, 0.0)
        shared = by_parameter(self.task, self.uncertainty.errors[0], fixed, in_quadrature=True)
        return Named(self.own.errors(shared) if self.own else shared)

    @cached
    def theta(self) -> np.ndarray:
        """The estimates, in the declared order."""
        return frozen(np.array(list(self.params.values())))

    @cached
    def cov(self) -> np.ndarray:
        """Their covariance; for complex ones, that of the real and then the imaginary parts."""
        return self.covariance()

    @quietly
    def covariance(
        self, kind: str = "default", cluster: str | ArrayLike | None = None, lags: int = 0
    ) -> np.ndarray:
        """The covariance of ``theta``.

        ``"default"`` allows for noisy inputs, and is the classical one where there are none; it
        also answers to ``"sandwich"``. ``"linearized"`` is the figure of York, ODRPACK and the
        textbooks, which is too small when the inputs are noisy.

        ``"robust"`` comes from the residuals themselves, and holds if the sigmas are wrong. It is
        White's; or with ``cluster``, a column of labels or its name, it allows for any correlation
        among rows of one label; or with ``lags`` it is Newey and West's.
        """
        if str(kind) not in ("default", "sandwich", "linearized", "robust"):
            raise ModelError(
                f'the covariance is "default", "linearized" or "robust", not {kind!r}.'
            )
        if kind == "robust":
            from xlsmodel.results.robust_covariance import robust_covariance

            whole = robust_covariance(self.uncertainty, self.tables, cluster, lags)
        elif cluster is not None or lags:
            raise ModelError('cluster and lags go with covariance("robust").')
        else:
            whole = (
                self.uncertainty.linearized if kind == "linearized" else self.uncertainty.sandwich
            )
        names, count = self.task.problem.spec.parameters, self.task.objective.plan.count
        if self.own:
            is_usual = kind in ("default", "sandwich")
            root = None if is_usual else small.covariance_root(whole[0, :count, :count])
            return frozen(self.own.covariance(root))
        free = [place for place, name in enumerate(names) if name not in self.task.problem.fixed]
        unreliable = np.array(free, int)[self.uncertainty.unreliable[0, :count]]
        covariance = np.zeros((len(names), len(names)))
        covariance[np.ix_(free, free)] = whole[0, :count, :count]
        covariance[unreliable] = covariance[:, unreliable] = np.nan
        return frozen(covariance)

    @cached
    def presumed(self) -> Named[Any]:
        """variable → estimated true values, with gaps filled; NaN where nothing determines one."""
        return Named(by_variable(self.task, self.truth.values, self.listed))

    @cached
    @quietly
    def presumed_stderr(self) -> Named[Any]:
        """variable → the standard error of ``presumed``, the parameters' uncertainty included."""
        uncertainty = self.uncertainty
        errors = self.truth.errors(uncertainty.scale[0], uncertainty.root)
        if uncertainty.is_distorted[0]:
            errors |= {n: np.nan * errors[n] for n in self.task.problem.kernel.roles.uncertain}
        return Named(by_variable(self.task, errors, self.listed, in_quadrature=True))

    @cached
    def adjustments(self) -> Named[Any]:
        """variable → presumed less measured values; NaN where there is no measurement."""
        return Named(by_variable(self.task, self.truth.adjustments, self.listed))

    def _of_equations(self, values: dict[Any, Any]) -> Named[Any]:
        spec = self.task.spec
        written = {key: v for key, v in values.items() if key not in spec.noise_numbers.values()}
        return Named(written, spec.equation_numbers)

    def _of_noise(self, sizes: Vector) -> dict[str, Any]:
        found = by_equation(self.task, sizes, self.listed, in_quadrature=True, brief=True)
        return {name: found[n] for name, n in self.task.spec.noise_numbers.items() if n in found}

    @cached
    def equation_errors(self) -> Named[Any]:
        """equation number → left less right side at the presumed values, for each row."""
        return self._of_equations(by_equation(self.task, self.truth.values, self.listed))

    @cached
    @quietly
    def _deviations(self) -> tuple[Vector, Vector]:
        """Each error's standard deviation, and the standard error of those that are estimated."""
        problem, uncertainty = self.task.problem, self.uncertainty
        noise = replace(problem.noise, magnitudes={})
        keys = (*problem.spec.variables, *problem.layout.errors)
        sizes: Vector = dict.fromkeys(keys, np.zeros(()))
        root = noise.at(uncertainty.variances).columns_in(noise.error_blocks)
        sizes |= {key: np.sqrt(squares) for key, squares in root.row_squares().items()}
        shares = uncertainty.variance_errors[0] / uncertainty.variances[0] / 2
        root = noise.root.columns_in(noise.error_blocks)
        errors = {
            key: sizes[key] * shares[noise.level_of[piece.column]]
            for piece in root.pieces
            if (key := piece.row) and piece.column in noise.level_of
        }
        return sizes, errors

    @cached
    def sigma(self) -> Named[Any]:
        """variable or noise term → standard deviation, as given or as estimated."""
        spec, pairing = self.task.spec, self.task.pairing
        found = by_variable(
            self.task, self._deviations[0], self.listed, in_quadrature=True, brief=True
        )
        relative = self.task.problem.original.noise.magnitudes
        for name in found:
            if pairing.of(name)[0] in relative:
                found[name] = Relative(frozen(found[name]))
        found = {name: size for name, size in found.items() if name in spec.fallible}
        return Named(found | self._of_noise(self._deviations[0]))

    @cached
    def sigma_stderr(self) -> Named[Any]:
        """variable → the standard error of an estimated sigma; NaN if that is at zero."""
        errors = self._deviations[1]
        found = by_variable(self.task, errors, self.listed, in_quadrature=True, brief=True)
        return Named(found | self._of_noise(errors))

    @cached
    def equation_sigma(self) -> Named[Any]:
        """equation number → the standard deviation of its errors, as given or as estimated."""
        return self._of_equations(
            by_equation(self.task, self._deviations[0], self.listed, in_quadrature=True, brief=True)
        )

    @cached
    def equation_sigma_stderr(self) -> Named[Any]:
        """equation number → the standard error of an estimated equation sigma."""
        return self._of_equations(
            by_equation(self.task, self._deviations[1], self.listed, in_quadrature=True, brief=True)
        )

    @cached
    def correlation(self) -> Named[Any]:
        """pair of equation numbers or variables → the correlation of their errors, if estimated."""
        return self._of_equations({pair: value for pair, (value, _) in self._correlations.items()})

    @cached
    def correlation_stderr(self) -> Named[Any]:
        """The same pairs → its standard error."""
        return self._of_equations({pair: error for pair, (_, error) in self._correlations.items()})

    @cached
    @quietly
    def _correlations(self) -> dict[tuple[Key, Key], tuple[float, float]]:
        noise, terms = self.task.problem.noise, self.task.spec.noise_numbers
        numbers = self.task.problem.layout.errors | {error_key(n): e for e, n in terms.items()}
        found = np.stack(self.uncertainty.correlations, -1)[0].tolist() if noise.links else []
        pairs = ((numbers.get(a, a), numbers.get(b, b)) for a, b in noise.links)
        return dict(zip(pairs, map(tuple, found), strict=True))

    @cached
    @quietly
    def cost(self) -> float:
        """The XLS cost, with its losses and penalty.

        Where one unknown level scales all the errors, it is taken as one; so for ordinary least
        squares this is the residual sum of squares. For counts it is the deviance.
        """
        return float(costs(self.task, self.run)[0])

    @property
    def dof(self) -> int:
        """The degrees of freedom: independent rows, less missing entries and free parameters."""
        return int(self.uncertainty.dof[0])

    @property
    def mswd(self) -> float:
        """The cost for each degree of freedom, which is near one if the sigmas are right."""
        return self.cost / self.dof if self.dof > 0 else np.nan

    @cached
    @quietly
    def pvalue(self) -> float | None:
        """The chance of a cost this high. None where the cost has no χ² law to be tested by."""
        from scipy.special import chdtrc

        objective = self.task.objective
        if not objective.plan.is_chi_square or objective.constraints.penalties or self.dof <= 0:
            return None
        if objective.problem.limits or (objective.problem.noise.counted and objective.plan.terms):
            return None
        if objective.problem.noise.counted:
            return chance_of_deviance(objective.problem, self.run.phi, self.cost, self.dof)
        return float(chdtrc(self.dof, self.cost))

    @cached
    @quietly
    def loglike(self) -> float | None:
        """The log-likelihood of the outputs. None where the inputs are uncertain."""
        rows = self.uncertainty.observations[0] + self.uncertainty.own_unknowns
        objective = self.task.objective
        if self.uncertainty.first_states:
            objective = objective.on(given_first_states(objective.problem, self.truth.values))
        if self.own:  # at their estimates, as for any other parameters
            inner = objective.problem.spec.by_label.keys() - objective.problem.spec.noise
            held = given_groups(
                objective.problem, {name: self.truth.values[name] for name in inner}
            )
            objective = objective.on(held)
        return log_likelihood(objective, self.run.phi, rows)

    @property
    def aic(self) -> float | None:
        """Akaike's criterion, counting estimated noise levels among the parameters."""
        return self._penalised(2.0)

    @property
    @quietly
    def bic(self) -> float | None:
        """Schwarz's criterion, counting estimated noise levels among the parameters."""
        return self._penalised(
            np.log(self.uncertainty.observations[0] + self.uncertainty.own_unknowns)
        )

    def _penalised(self, price: float) -> float | None:
        unknowns = self.uncertainty.estimated
        return None if self.loglike is None else float(price * unknowns - 2 * self.loglike)

    @quietly
    def objective(self, params: Parameters) -> float:
        """What the criterion minimises, at other parameters and the same noise levels.

        ``params`` is a mapping, in which those left out keep their estimates, or an array like
        ``theta``. ``"debiased"`` minimises nothing, and gives the XLS cost.
        """
        task = self.task
        if not hasattr(params, "items"):
            params = {task.spec.parameters: params}
        values = task.pairing.split(self.params) | given_parameters(task, params)
        objective, phi = task.objective, self.run.phi.copy()
        phi[0, : objective.plan.count] = [values[name] for name in objective.problem.kernel.free]
        problem = replace(
            objective.problem, fixed={name: values[name] for name in task.problem.fixed}
        )
        return task.solver.value(objective.on(problem), phi)


def solved(task: Task, listed: bool = False) -> Estimates:
    """The estimates of an auxiliary fit, which raises whatever is wrong with it."""
    ((_, task, run),) = settle(task)
    if fault := faults(task, run).get(0):
        raise fault
    return Estimates(task, run, listed)
