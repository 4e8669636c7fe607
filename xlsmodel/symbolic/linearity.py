"""Whether a model is pseudo-linear, and if not, which terms stand in the way.

The verdict is read from the Kernel's tables of second derivatives, so it sees through expansion and
cancellation, and cannot disagree with the fit.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

import sympy

from xlsmodel.errors import ModelError, NotPseudoLinearError, listed
from xlsmodel.symbolic.calculus import Formulas
from xlsmodel.symbolic.graph.derivatives import derivative
from xlsmodel.symbolic.kernel import Kernel, Roles, build_kernel
from xlsmodel.symbolic.printing import Prose, slot_text
from xlsmodel.symbolic.spec import Spec
from xlsmodel.symbolic.text.blame import smallest_term
from xlsmodel.symbolic.text.marking import marked_error

_MOST_SHOWN = 12
_PAIRS_SEARCHED = 24  # in each table of an equation

_VERDICTS = {
    (True, True): "pseudo-linear: linear in the parameters for given data, and in the data for "
    "given parameters",
    (True, False): "not pseudo-linear: it is linear in the data, but nonlinear in the parameters",
    (False, True): "not pseudo-linear: it is linear in the parameters, but nonlinear in the data",
    (False, False): "not pseudo-linear: it is nonlinear both in the parameters and in the data",
}


def declared_kernel(spec: Spec) -> Kernel:
    """The kernel in which every variable is uncertain unless it was declared known."""
    return build_kernel(spec, Roles(frozenset(spec.variables) - spec.known))


def require_pseudo_linear(kernel: Kernel, advice: str = "") -> None:
    """Raise NotPseudoLinearError at the first guilty term, adding the advice to its own."""
    for fault in _faults(kernel, advice):
        raise fault


def require_linear_in_data(kernel: Kernel, advice: str = "") -> None:
    """The same, but the parameters may enter in any way."""
    for fault in _faults(kernel, advice, parameters=False):
        raise fault


def explain(spec: Spec) -> str:
    """What kind of model this is and why, with each offending term marked."""
    kernel = declared_kernel(spec)
    kind = "free-form" if spec.is_free_form else "lagged" if spec.is_lagged else "static"
    kind = "continuous-time" if spec.dynamics else kind
    verdict = _VERDICTS[kernel.linear_in_data, kernel.linear_in_parameters]
    lines = [f"This {kind} model is {verdict}.", ""]
    lines += [each.text for each in spec.statements if each.is_definition][:_MOST_SHOWN]
    for number, equation in zip(spec.written[:_MOST_SHOWN], spec.equations, strict=False):
        output = f"   (generates {equation.output.variable})" if equation.output else ""
        lines.append(f"{spec.title(number)}: {equation.text}{output}")
    if len(spec.written) > _MOST_SHOWN:
        lines.append(f"and {len(spec.written) - _MOST_SHOWN} more equations")
    roles = {
        "parameters": spec.parameters,
        "measured": sorted(kernel.roles.uncertain - spec.latent),
        "known": sorted(spec.known & spec.measured),
        "latent": sorted(spec.hidden),
        "noise terms": sorted(spec.noise),
        "groups": spec.groups.columns,
    }
    lines += [f"{role}: {listed(names)}" for role, names in roles.items() if names]
    if spec.doubt:
        lines += ["", f"If the outputs matter, as they do to a likelihood: {spec.doubt}"]
    for fault in islice(_faults(kernel), _MOST_SHOWN):
        lines += ["", str(fault)]
    return Prose("\n".join(lines))


def _faults(kernel: Kernel, advice: str = "", parameters: bool = True) -> Iterator[ModelError]:
    spec = kernel.spec
    for number, (equation, binding) in enumerate(zip(spec.equations, kernel.bindings, strict=True)):
        template, hessian = binding.template, []
        for pair in islice(template.parameter_hessian, _PAIRS_SEARCHED) if parameters else ():
            names = [spec.parameters[binding.parameters[k]] for k in pair]
            hessian.append(([sympy.Symbol(name) for name in names], _about_parameters(*names)))
        for pair in islice(template.data_hessian, _PAIRS_SEARCHED):
            slots = [equation.slots[s] for s in pair]
            variables = sorted({slot.variable for slot in slots})
            words = _about_data(slot_text(spec, slots[0]), slot_text(spec, slots[1]), variables)
            hessian.append(([slot.symbol for slot in slots], words))
        marked = set()
        for symbols, (cause, remedy) in hessian:
            span = smallest_term(spec, equation.text, partial(_has_second_derivative, *symbols))
            if span not in marked:
                marked.add(span)
                yield marked_error(
                    f"{spec.title(number)} {cause}.",
                    equation.text,
                    span,
                    f"{remedy} {advice}".strip(),
                    number,
                    NotPseudoLinearError,
                )


def _about_parameters(first: str, second: str) -> tuple[str, str]:
    if first == second:
        return (
            f"is nonlinear in the parameter {first}",
            f"Estimate a function of {first} that enters linearly, or give {first} a fixed value.",
        )
    return (
        f"multiplies the parameters {first} and {second}",
        f"Estimate the product as a single parameter, or give {first} or {second} a fixed value.",
    )


def _about_data(first: str, second: str, variables: list[str]) -> tuple[str, str]:
    remedy = f"If {' or '.join(variables)} is free of error, declare it with known=."
    if first == second:
        return f"is nonlinear in the variable {first}", remedy
    return f"multiplies the variables {first} and {second}", remedy


def _has_second_derivative(first: sympy.Symbol, second: sympy.Symbol, term: sympy.Expr) -> bool:
    if not {first, second} <= term.free_symbols:
        return False
    formulas = Formulas(term.free_symbols)
    return formulas.depends(derivative(formulas.node(term), formulas.arguments[first]), [second])
