"""A fitted linear recursion as a dynamic system: its poles, and a state-space form.

Both follow from a polynomial matrix in the delay.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from numbers import Integral
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sympy

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key, error_key
from xlsmodel.errors import ModelError, listed
from xlsmodel.problem.samples import require_names
from xlsmodel.problem.transition import has_outputs
from xlsmodel.results.estimates import Estimates
from xlsmodel.symbolic.kernel import Roles, build_kernel
from xlsmodel.symbolic.linearity import require_linear_in_data
from xlsmodel.symbolic.names import names_of
from xlsmodel.symbolic.spec import Equation, Spec

if TYPE_CHECKING:
    from scipy.signal import StateSpace

# Eigenvalues take cubic time: some seconds for so many states.
MOST_STATES = 2_000


class _Polynomial(NamedTuple):
    """Σ ``coefficients[k]`` · (the signals, k samples ago) = 0, with a row for each equation.

    The signals are the outputs in the order of their equations, and then the inputs. ``degrees``
    has the longest lag of each signal in each equation, or −∞ where it is absent.
    """

    coefficients: np.ndarray
    degrees: np.ndarray

    def realised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """A, B, C and D in observer form, whose outputs are those of all the equations.

        A state is what the samples so far add to one equation, some samples ahead.
        """
        count, present = len(self.degrees), self.coefficients[0]
        orders = self.degrees.max(1).astype(int)
        equation = np.repeat(np.arange(count), orders)
        lag = np.concatenate([1 + np.arange(order) for order in orders])
        due = (np.arange(count)[:, None] == equation) & (lag == 1)
        try:
            C, D = (np.linalg.solve(present[:, :count], b) for b in (due, -present[:, count:]))
        except np.linalg.LinAlgError:
            raise ModelError(
                "at the estimate, the equations do not determine their newest outputs."
            ) from None
        feedback, drive = np.hsplit(self.coefficients[lag, equation], [count])
        return np.eye(len(lag), k=1) * (lag > 1) - feedback @ C, -drive - feedback @ D, C, D


def poles(fit: Estimates) -> np.ndarray:
    """Largest first. A pure delay adds none."""
    from scipy.optimize import linear_sum_assignment

    polynomial = _polynomial(fit, ())
    found = np.linalg.eigvals(polynomial.realised()[0])
    # The determinant's degree is that of its highest term. Any further eigenvalue is a delay's.
    degree = polynomial.degrees[linear_sum_assignment(polynomial.degrees, maximize=True)].sum()
    return found[np.lexsort((-found.imag, -np.abs(found)))][: int(degree)]


def system(fit: Estimates, inputs: object, outputs: object) -> StateSpace:
    """See ``Fit.system``."""
    from scipy.signal import StateSpace

    signals, shown = channels(fit, inputs, outputs)
    A, B, C, D = _polynomial(fit, signals).realised()
    rows = [*map(_generated(fit.task.spec).index, shown)]
    return StateSpace(A, B, C[rows], D[rows], dt=1.0)


def channels(fit: Estimates, inputs: object, outputs: object) -> tuple[list[Key], list[str]]:
    """The inputs and the outputs of that system."""
    spec = fit.task.spec
    generated = _generated(spec)
    shown = [name for name in generated if name in spec.measured]
    if outputs is not None:
        shown = [*require_names(outputs, generated, "outputs", "generated variable")]
    signals = _default_inputs(fit) if inputs is None else _named_inputs(spec, inputs)
    if not (signals and shown):
        raise ModelError("a system needs at least one input and one output.")
    return signals, shown


def _along_index(spec: Spec) -> list[Equation]:
    """All but the last, which draw the groups' noise: a constant within a series."""
    return [equation for equation in spec.equations if equation.shifts and equation.output]


def _generated(spec: Spec) -> list[str]:
    if spec.dynamics:
        return [name for name in spec.visible if name in spec.outputs - spec.noise]
    if spec.is_free_form or not spec.is_lagged:
        raise ModelError(
            "poles and systems are those of a recursion along the index, such as "
            "y[t] = a*y[t-1] + b*u[t], which this model is not."
        )
    if spec.doubt or not has_outputs(spec):
        raise ModelError(f"poles and systems need the output of each equation, but {spec.doubt}")
    return [equation.output.variable for equation in _along_index(spec) if equation.output]


def _given(spec: Spec) -> list[str]:
    read = {slot.variable for equation in _along_index(spec) for slot in equation.slots}
    return [name for name in spec.visible if name in read - spec.outputs]


def _default_inputs(fit: Estimates) -> list[Key]:
    """The series that no equation generates; or else the equations that have errors, or all."""
    spec, problem, parts = fit.task.spec, fit.task.problem.original, fit.task.pairing.of
    numbers = range(len(_along_index(spec)))
    series: list[Key] = [name for name in _given(spec) if parts(name)[0] in problem.layout.series]
    erring: list[Key] = [n for n in numbers if error_key(parts(n)[0]) in problem.noise.noisy]
    return series or erring or [*numbers]


def _named_inputs(spec: Spec, inputs: object) -> list[Key]:
    count = len(_along_index(spec))
    numbers = {k: n for k, n in (spec.equation_numbers | spec.noise_numbers).items() if n < count}
    given, found = _given(spec), list[Key]()
    for key in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if not isinstance(key, Integral):
            names = require_names(
                names_of(key),
                [*given, *numbers],
                "inputs",
                "given variable, noise term or equation",
            )
            found += [name if name in given else numbers[name] for name in names]
        elif 0 <= int(key) < count:
            found.append(int(key))
        else:
            raise ModelError(
                f"inputs names equation {key}, but the equations are numbered from 0 to "
                f"{count - 1}."
            )
    if len(set(found)) < len(found):
        raise ModelError(f"inputs names something twice: {listed(found)}.")
    return found


def _polynomial(fit: Estimates, inputs: Sequence[Key]) -> _Polynomial:
    """An input is a variable, or the number of an equation for its errors."""
    spec = fit.task.spec
    equations, theta = _along_index(spec), [np.asarray(fit.params[n]) for n in spec.parameters]
    signals = [*_generated(spec), *inputs]
    kernel = build_kernel(spec, Roles(frozenset(s for s in signals if isinstance(s, str))))
    require_linear_in_data(kernel, "Only a linear recursion has poles and a state-space form.")
    lags = [max(equation.shifts) - min(equation.shifts) for equation in equations]
    if sum(lags) > MOST_STATES:
        raise ModelError(
            f"the recursion has {sum(lags):,} states, and the limit is {MOST_STATES:,}."
        )
    coefficients = np.zeros((1 + max(lags), len(lags), len(signals)), complex)
    degrees = np.full(coefficients.shape[1:], -np.inf)
    for number, (equation, binding) in enumerate(zip(equations, kernel.bindings, strict=False)):
        assert equation.output
        title, template = spec.title(number), binding.template
        if fit.task.pairing.parts and equation.residual.has(sympy.conjugate, sympy.re, sympy.im):
            raise ModelError(f"{title} takes complex numbers apart, so it is not linear in them.")
        reads = reduce(or_, (node.reads for node in template.data_jacobian.values()), 0)
        if reads & template.graph.arguments[-1].reads:
            raise ModelError(f"the coefficients of {title} change with {spec.index}.")
        held = [
            _constant(fit, slot.variable, title) if node.reads & reads else 0.0
            for slot, node in zip(equation.slots, template.slot_nodes, strict=True)
        ]
        slopes = template.program(template.data_jacobian.values())
        found = slopes(*binding.arguments(held, theta, 0.0))
        for place, value in zip(template.data_jacobian, found, strict=True):
            slot = equation.slots[place]
            lag, column = equation.output.offset - slot.offset, signals.index(slot.variable)
            if lag < 0:
                raise ModelError(
                    f"{title} reads {slot.variable} ahead of its output, which no causal system "
                    "does. Shift that variable's column."
                )
            coefficients[lag, number, column] = value
            degrees[number, column] = max(degrees[number, column], lag)
        degrees[number, number] = max(degrees[number, number], 0)
        if number in inputs:
            coefficients[0, number, signals.index(number)] = -1.0
    return _Polynomial(coefficients if coefficients.imag.any() else coefficients.real, degrees)


def _constant(fit: Estimates, name: str, title: str) -> Numbers:
    """The one value of a variable that a coefficient holds, such as a time step."""
    spec = fit.task.spec
    if name in spec.by_label or name in spec.groups.variables:
        raise ModelError(
            f"the coefficients of {title} differ from one label of a group to another, and so do "
            "its poles. Fit one group alone, or work them out with derived()."
        )
    values = np.hstack(fit.presumed[name] if fit.listed else [fit.presumed[name]])
    if len(distinct := np.unique(values[~np.isnan(values)])) != 1:
        raise ModelError(f"the coefficients of {title} change with {name}, which is not constant.")
    return distinct[0]
