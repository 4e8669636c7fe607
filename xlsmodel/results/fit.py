"""The result of a fit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import ConvergenceError, ModelError, suggestion
from xlsmodel.estimation.failure import faults
from xlsmodel.estimation.reviews.settle import settle
from xlsmodel.estimation.task import Task
from xlsmodel.problem.input.records import AS_GIVEN, Reading
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.options import Options
from xlsmodel.results.clusters import SourceTables
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.named import Named, frozen

if TYPE_CHECKING:
    import pandas
    from scipy.signal import StateSpace

    from xlsmodel.arguments import (
        AxesLike,
        Data,
        Headers,
        Names,
        Quantity,
        Seed,
        Sigmas,
        Time,
        Values,
    )
    from xlsmodel.results.checks.diagnostics import Diagnosis
    from xlsmodel.results.derived import Derived
    from xlsmodel.results.half_steps import HalfStep
    from xlsmodel.results.new_data.predicted import Predictions
    from xlsmodel.results.new_data.validation import Validation
    from xlsmodel.results.pictures.plots import Picture
    from xlsmodel.results.reports.report import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """The estimates of a model's parameters and true values, and what follows from them.

    A fit is immutable. It can be pickled to pass it between processes that run the same version
    of xlsmodel; a pickle is no way to store it.
    """

    @property
    def times(self) -> np.ndarray | list[np.ndarray] | None:
        """The time of each entry of ``presumed`` and its like, if ``time=`` named a clock.

        Dates are ``datetime64``, in UTC if they had a zone. The errors of an equation lack the
        first samples, which start its lags, and so go with the last times.
        """
        if self.reading.clocks is None:
            return None
        times = [frozen(clock.ticks) for clock in self.reading.clocks]
        return times if self.listed else times[0]

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The label of each record, in order of first appearance, if ``by=`` made them."""
        return self.reading.labels

    # Each method imports its own module, so that a first fit does not wait for them all.

    @quietly
    def summary(self, level: float = 0.95, *, details: bool = False) -> Summary:
        """A report that leads with its verdict: text, which shows as HTML in a notebook.

        ``level`` is that of the intervals. ``details`` adds how the fit was computed, and every
        equation and entry that a long report leaves out. Its ``latex()`` gives the table.
        """
        from xlsmodel.results.reports.summary import summarise

        return summarise(self, level, details)

    def to_frame(self, level: float = 0.95) -> pandas.DataFrame:
        """The estimates, their standard errors and their intervals, as a pandas frame."""
        from xlsmodel.results.reports.tables import to_frame

        return to_frame(self, level)

    @quietly
    def plot(
        self,
        kind: str = "auto",
        ax: AxesLike | None = None,
        *,
        x: Names | None = None,
        y: Names | None = None,
        by: Names | None = None,
        logx: bool | None = None,
    ) -> Any:
        """Draw the data, what the model says of them and the residuals; return the axes.

        Parameters
        ----------
        kind
            ``"auto"``, ``"curve"``, ``"series"``, ``"residuals"``, ``"bode"``, ``"nyquist"``,
            ``"profile"``, ``"contour"`` or ``"convergence"``.
        ax
            The matplotlib axes, or several, to draw on.
        x
            The variable, or any other column, to draw against. For ``"profile"`` and
            ``"contour"`` it names parameters, and for the response of a recursion its inputs.
        y
            The variables that get a panel.
        by
            The column whose labels get a colour each, and a curve where the model has one.
        logx
            Whether x is logarithmic. By default it is where the data span decades.
        """
        from xlsmodel.results.pictures.plots import View, plot

        return plot(self, kind, View(ax, x, y, by, logx), self._pictures())

    def _pictures(self) -> Mapping[str, Picture]:
        return {}

    @quietly
    def diagnose(self) -> Diagnosis:
        """Test the residuals for whiteness and normality, and each measurement for gross error."""
        from xlsmodel.results.checks.diagnostics import diagnose

        return diagnose(self)

    @quietly
    def conf_int(
        self,
        level: float = 0.95,
        method: str = "auto",
        *,
        runs: int = 1000,
        rng: Seed | None = 0,
        n_jobs: int | None = None,
    ) -> Named[tuple[Any, Any]]:
        """parameter → (low, high).

        ``"wald"`` uses the standard errors. ``"profile"`` follows the criterion itself, and
        ``"bootstrap"`` refits ``runs`` simulated records, shared among ``n_jobs`` workers.
        ``"auto"`` is the profile where a noise level near zero matters, and otherwise Wald's.
        """
        from xlsmodel.results.confidence.intervals import conf_int

        return conf_int(self, level, method, runs, rng, n_jobs)

    @quietly
    def derived(self, quantity: Quantity | Sequence[Quantity]) -> Derived:
        """A quantity such as ``"a/b"``, or a function of ``params``, with its standard error.

        A list of them gives arrays, and their joint ``cov``.
        """
        from xlsmodel.results.derived import derived

        return derived(self, quantity)

    @cached
    @quietly
    def poles(self) -> np.ndarray:
        """Those of a linear model, largest first.

        A stable recursion has them below 1 in size, and stable differential equations left of 0.
        """
        from xlsmodel.results.systems import poles

        return frozen(poles(self))

    @quietly
    def system(
        self,
        inputs: Names | int | Sequence[Names | int] | None = None,
        outputs: Names | None = None,
    ) -> StateSpace:
        """A linear recursion as a ``scipy.signal.StateSpace``, with one sample as its time step.

        ``inputs`` are variables, or equations for their errors. By default they are the series that
        no equation generates, sorted by name, or else the errors. ``outputs`` are by default the
        measured ones, in the order of their equations. Constant terms are left out.
        """
        from xlsmodel.results.systems import system

        return system(self, inputs, outputs)

    @quietly
    def predict(
        self,
        data: Data,
        target: Names | None = None,
        horizon: int | None = 1,
        *,
        sigma: Sigmas | None = None,
        time: Time | None = None,
        by: Headers | None = None,
    ) -> Predictions:
        """variable → its predicted true values, with ``value``, ``stderr`` and ``conf_int()``.

        ``target`` is by default the outputs; an input as target is inverse prediction. A lagged
        model predicts ``horizon`` steps ahead, or runs free if that is None. ``sigma`` gives the
        errors of the new data, where they differ from those of the fit. ``time`` and ``by`` are by
        default the fit's, if the table has those columns; results keep the order of its rows.
        Differential equations need only the times, which may be any.
        """
        from xlsmodel.results.new_data.tables import predict

        return predict(self, data, target, horizon, sigma, time, by)

    @quietly
    def forecast(
        self, steps: Any, inputs: Data | None = None, *, record: Hashable | None = None
    ) -> Predictions:
        """variable → its true values for ``steps`` samples after the record, given any inputs.

        ``record`` is the label or number of the record to continue, by default the last. After
        ``time=``, each result has its ``times``. In continuous time, ``steps`` may list them.
        """
        from xlsmodel.results.new_data.tables import forecast

        return forecast(self, steps, inputs, record)

    @quietly
    def score(
        self,
        data: Data,
        *,
        sigma: Sigmas | None = None,
        time: Time | None = None,
        by: Headers | None = None,
    ) -> Validation:
        """How well the fitted model, unchanged, explains a new record."""
        from xlsmodel.results.new_data.tables import score

        return score(self, data, sigma, time, by)

    def theta_step(self, presumed: Values | None = None) -> HalfStep:
        """ACM's step in the parameters as a cvxpy problem, at these true values or the fit's."""
        from xlsmodel.results.half_steps import theta_step

        return theta_step(self, presumed)

    def x_step(self, params: Values | None = None) -> HalfStep:
        """ACM's step in the true values as a cvxpy problem, at these parameters or the fit's."""
        from xlsmodel.results.half_steps import x_step

        return x_step(self, params)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.6g}" for name, value in self.params.items())
        verdict = "" if self.converged else ", not converged"
        return f"<Fit by {self.criterion}{verdict}: {values or 'no parameters'}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def fitted(
    task: Task,
    listed: bool = False,
    strict: bool = True,
    reading: Reading = AS_GIVEN,
    tables: Sequence[Table] = (),
) -> Fit:
    """Solve a task of one member, and raise whatever is wrong with the result.

    As for ``solve``, numpy's warnings must be off.
    """
    ((_, task, run),) = settle(task)
    return checked(Fit(task, run, listed, reading, SourceTables(tables)), strict)


def checked(fit: Fit, strict: bool) -> Fit:
    """Raise whatever is wrong with it; unless ``strict``, but for its not having converged."""
    fault = faults(fit.task, fit.run).get(0)
    if isinstance(fault, ConvergenceError):
        fault.fit = fit
        if not strict:
            return fit
    if fault is not None:
        raise fault
    return fit


def read_options(arguments: Mapping[str, Any]) -> tuple[Options, bool]:
    """The keyword arguments of ``Model.fit`` as its options, and ``strict``."""
    known = (*Options._fields, "strict")
    for name in arguments:
        if name not in known:
            raise ModelError(f"fit has no option {name!r}. {suggestion(name, known)}")
    options = {name: value for name, value in arguments.items() if name != "strict"}
    return Options(**options), bool(arguments.get("strict", True))
