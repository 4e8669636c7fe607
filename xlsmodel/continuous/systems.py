"""Linear differential equations as a state-space system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.continuous.estimates import ContinuousEstimates
from xlsmodel.continuous.linearised import state_space
from xlsmodel.errors import ModelError, listed
from xlsmodel.symbolic.kernel import Roles, build_kernel
from xlsmodel.symbolic.linearity import require_linear_in_data


def matrices(
    fit: ContinuousEstimates, inputs: Sequence[Key] = (), outputs: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A, B, C and D, in the model's own states. An input is a variable, or an equation's error."""
    schedule, course = fit.embedding.schedule, fit.embedding.course
    spec, system, count = fit.task.spec, schedule.system, len(schedule.system.states)
    linear = frozenset(name for name in inputs if isinstance(name, str)) | spec.outputs - spec.noise
    kernel = build_kernel(spec, Roles(linear))
    require_linear_in_data(kernel, "Only linear equations have poles and a state-space form.")
    values = schedule.constants.joined({name: fit.params[name] for name in spec.parameters}, {})
    course = replace(course, values=np.where(np.isnan(values), course.values, values))
    sources: list[Key | None] = [*system.inputs, *map(system.numbers.get, system.unknowns)]
    columns = [*range(count), *(count + sources.index(key) for key in inputs)]
    found = state_space(course, np.arange(len(course.mesh)))[..., columns]
    if not np.allclose(found, found[0], 1e-9, 0):
        causes = sorted(system.moving.intersection(system.inputs).difference(inputs))
        raise ModelError(
            f"the coefficients change with {listed([*causes, *spec.groups.columns])}, and so do "
            "the poles. Work them out with derived()."
        )
    whole = np.vstack([np.eye(count, found.shape[2]), found[0, count:]])
    shown = whole[[*map(system.unknowns.index, outputs)]]
    return found[0, :count, :count], found[0, :count, count:], shown[:, :count], shown[:, count:]
