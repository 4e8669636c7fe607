"""The result of a fit in continuous time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.continuous.estimates import ContinuousEstimates
from xlsmodel.continuous.fitting import scheduled, solved
from xlsmodel.continuous.schedule import in_numbers
from xlsmodel.continuous.search import Search
from xlsmodel.errors import IdentifiabilityError
from xlsmodel.problem.input.records import Records
from xlsmodel.results.clusters import SourceTables
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit, checked
from xlsmodel.results.named import frozen
from xlsmodel.symbolic.spec import Spec

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.signal import StateSpace

    from xlsmodel.arguments import Data, Headers, Names, Sigmas, Time
    from xlsmodel.results.new_data.predicted import Predictions
    from xlsmodel.results.new_data.validation import Validation
    from xlsmodel.results.pictures.plots import Picture


@dataclass(frozen=True, eq=False, repr=False)
class ContinuousFit(ContinuousEstimates, Fit):
    """A Fit of differential equations, which differs in how it runs its model."""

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
        from xlsmodel.continuous.prediction import predict

        return predict(self, data, target, horizon, sigma, time, by)

    @quietly
    def forecast(
        self, steps: int | ArrayLike, inputs: Data | None = None, *, record: Hashable | None = None
    ) -> Predictions:
        from xlsmodel.continuous.forecast import forecast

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
        from xlsmodel.continuous.prediction import by_record
        from xlsmodel.results.new_data.tables import read_new
        from xlsmodel.results.new_data.validation import held_options, validation

        fit, records, _ = read_new(self, data, sigma, time, by)
        spec, options, sigmas = held_options(fit, records.tables, records.options.sigma)
        options = options._replace(criterion="auto", hold=self.task.options.hold)
        held = fit_continuous(spec, records._replace(options=options))
        assert isinstance(held, ContinuousFit)
        return validation(fit, held, by_record(held, records, None, 1, sigmas))

    @cached
    @quietly
    def poles(self) -> np.ndarray:
        from xlsmodel.continuous.systems import matrices

        found = np.linalg.eigvals(matrices(self)[0])
        return frozen(found[np.lexsort((-found.imag, -found.real))])

    @quietly
    def system(self, inputs: Any = None, outputs: Names | None = None) -> StateSpace:
        from scipy.signal import StateSpace

        from xlsmodel.continuous.systems import matrices
        from xlsmodel.results.systems import channels

        return StateSpace(*matrices(self, *channels(self, inputs, outputs)))

    def _pictures(self) -> Mapping[str, Picture]:
        from xlsmodel.continuous.picture import PICTURES

        return PICTURES

    def rivals(self) -> np.ndarray:
        schedule, course = self.embedding.schedule, self.embedding.course
        free = [schedule.constants.places[name] for name in self.task.objective.problem.kernel.free]
        is_plain = not (self.task.objective.criterion.terms or schedule.problem.spec.groups.of)
        found = Search(schedule).exchanges(course) if is_plain else []
        return np.reshape([each.values[free] for each in found], (len(found), len(free)))


def fit_continuous(spec: Spec, records: Records, strict: bool = True) -> Fit:
    """See ``Model.fit``."""
    tables, options, listed, reading = records
    assert reading.clocks
    task, run, embedding = solved(*scheduled(spec, tables, options, in_numbers(reading.clocks)))
    fit = ContinuousFit(task, run, listed, reading, SourceTables(tables), embedding=embedding)
    try:
        return checked(fit, strict)
    except IdentifiabilityError as error:
        system = embedding.schedule.system
        for name in sorted(spec.latent & {*system.states} - {*system.initials})[:1]:
            cure = f"A hidden state may make up for it: if so, give a value such as {name}(0)."
            error.args = (f"{error} {cure}",)
        raise
