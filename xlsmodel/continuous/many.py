"""Independent fits in continuous time. Each has a mesh of its own, so they are made one by one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from xlsmodel.continuous.result import fit_continuous
from xlsmodel.errors import ConvergenceError, XLSError
from xlsmodel.problem.input.members import read_members
from xlsmodel.problem.input.records import Reading, Records
from xlsmodel.problem.input.stacks import Stack, Stacks
from xlsmodel.problem.options import Options
from xlsmodel.problem.uncertainties import Relative
from xlsmodel.results.confidence.limits import require_method
from xlsmodel.results.confidence.stacked import Kept
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit, read_options
from xlsmodel.results.many import Fits, gathered
from xlsmodel.results.members import Figures, Part
from xlsmodel.results.named import Named, frozen
from xlsmodel.simulation.parallel import distribute
from xlsmodel.symbolic.spec import Spec


@dataclass(frozen=True, eq=False, repr=False)
class ContinuousFits(Fits):
    """They are kept whole, as each took a search."""

    _fits: Mapping[int, Fit] = field(default_factory=dict)

    def _repeated(self, member: int) -> Fit:
        if member not in self._fits or (self._strict and not self.converged[member]):
            raise self.failures[self.labels[member] if self.labels else member]
        return self._fits[member]

    def conf_int(
        self,
        level: float = 0.95,
        method: str = "auto",
        *,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> Named[tuple[np.ndarray, np.ndarray]]:
        require_method(method)
        members = np.flatnonzero(self.converged).tolist()
        jobs = [(self._fits[member], level, method) for member in members]
        ends = {name: np.full((2, len(self)), np.nan) for name in self.params}
        for member, found in zip(
            members, distribute(Fit.conf_int, jobs, n_jobs, progress), strict=True
        ):
            for name, pair in found.items():
                ends[name][:, member] = pair
        return Named({name: (frozen(low), frozen(high)) for name, (low, high) in ends.items()})


def fit_many(
    spec: Spec,
    tables: object,
    options: Mapping[str, object],
    n_jobs: int | None = None,
    progress: bool = True,
    time: object = None,
    by: object = None,
) -> Fits:
    """See ``Model.fit_many``."""
    given, strict = read_options(options)
    members = read_members(spec, tables, given, time, by)
    read = Stacks(spec, members.tables, members.options)
    jobs = [
        (spec, read.options, stack.take(np.array([place])), members.readings[member])
        for stack in read.stacks
        for place, member in enumerate(stack.members.tolist())
    ]
    found = distribute(_fit_one, jobs, n_jobs, progress)
    fits = {int(part.members[0]): fit for part, fit in found if fit}
    return ContinuousFits(
        **vars(gathered(spec, read, [part for part, _ in found], strict, members)), _fits=fits
    )


@quietly
def _fit_one(
    spec: Spec, options: Options, stack: Stack, reading: Reading
) -> tuple[Part, Fit | None]:
    failures: dict[int, XLSError] = {}
    try:
        fit = fit_continuous(spec, Records([stack.table()], options, False, reading))
    except XLSError as error:
        failures[int(stack.members[0])] = error.with_traceback(None)
        if not isinstance(error, ConvergenceError) or (fit := error.fit) is None:
            return Part(stack.members, None, failures), None

    def estimated(sizes: Mapping, errors: Mapping) -> dict:
        found = {
            key: size.cv if isinstance(size := sizes[key], Relative) else size for key in errors
        }
        return {key: np.array([size]) for key, size in found.items() if not np.ndim(size)}

    figures = Figures(
        {name: np.array([value]) for name, value in fit.params.items()},
        {name: np.array([error]) for name, error in fit.stderr.items()},
        estimated(fit.sigma, fit.sigma_stderr),
        estimated(fit.equation_sigma, fit.equation_sigma_stderr),
        np.array([fit.cost]),
        fit.uncertainty.dof,
        len(fit.task.problem.noise.levels),
        fit.criterion,
        Kept(fit.run.phi, fit.uncertainty.errors, np.zeros(fit.run.phi.shape, bool)),
    )
    return Part(stack.members, figures, failures), fit
