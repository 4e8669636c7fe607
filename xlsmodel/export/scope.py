"""Which models exported code serves, and what becomes of their gaps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Literal

from xlsmodel.errors import ModelError, listed
from xlsmodel.export.expressions import ONLY_REAL
from xlsmodel.symbolic.calls import Call
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.graph.nodes import CONDITIONS, ancestry
from xlsmodel.symbolic.kernel import Kernel, Roles, build_kernel
from xlsmodel.symbolic.linearity import require_linear_in_data, require_pseudo_linear
from xlsmodel.symbolic.spec import Spec

# What becomes of a gap: the rows that read it are left out, or its true value is an unknown.
Gaps = Literal["dropped", "filled", "refused"]

_LAGGED = "Exported code serves rows that share errors only if the model is pseudo-linear."
_SHIFTED = "For exported code, give each shifted series as a column, and write no index."


def require_plain_equations(spec: Spec) -> None:
    if names := [*spec.groups.of] or [*spec.by_label]:
        raise ModelError(
            f"{listed(names)} would have an entry for each label, and the labels are not known "
            "until there are data. Export the model of one group, or use fit."
        )
    if spec.is_free_form or not all(equation.slots for equation in spec.equations):
        raise ModelError(
            "exported code serves equations that run along the rows of a table, but this model "
            "has one that reads single samples, or none."
        )
    for number, equation in enumerate(spec.equations):
        for call in equation.residual.atoms(Call):
            raise ModelError(
                f"{spec.title(number)} calls your function {call.args[0]}, which exported code "
                "cannot hold. Write it as a formula, or give its values as a column."
            )


def require_parameters(kernel: Kernel, anchors: Collection[str]) -> None:
    """Some must be free, and the ``anchors``, which are fixed but not at 0, set their scale."""
    if not kernel.free:
        raise ModelError("the model has no free parameter, so there is nothing to estimate.")
    anchored = build_kernel(kernel.spec, kernel.roles._replace(fixed=frozenset(anchors)))
    if names := sorted(anchored.scalable - kernel.roles.fixed):
        raise ModelError(
            f"the model is homogeneous: with {listed(names)} all zero, it fits any data. Set its "
            f"scale with fixed={{{names[0]!r}: 1}}."
        )


def served_kernel(
    model: Spec, pairing: Pairing, roles: Roles, noise: Collection[str], numbers: Collection[int]
) -> tuple[Kernel, dict[str, Gaps]]:
    """With gaps treated as a fit treats them, or else refused.

    ``noise`` are the latent variables that are read as zero, and ``numbers`` the other equations.
    """
    spec, plain = pairing.spec, build_kernel(pairing.spec, roles)
    equations = (spec.equations[n] for n in numbers if spec.equations[n].part != "imag")
    uses = Counter(slot.variable for equation in equations for slot in equation.slots)
    hidden = spec.latent.difference(noise)
    if spec.is_lagged:
        is_shared = hidden or any(uses[name] > 1 for name in roles.uncertain)
        require = require_pseudo_linear if is_shared else require_linear_in_data
        if not (plain.is_pseudo_linear if is_shared else plain.linear_in_data):
            advice = _LAGGED if is_shared else _SHIFTED
            require(pairing.whole(model, plain), advice)
            raise ModelError(advice)
    if _jumps(plain):
        raise ModelError(
            "a noisy or latent variable meets a jump, on which exported code cannot settle its "
            "true values. Round it off, as with expit, or use fit."
        )
    for node in (node for binding in plain.bindings for node in binding.template.parts):
        if node.is_complex and node.operation in ONLY_REAL:
            raise ModelError(f"exported code has {node.operation} for real arguments only.")

    def is_lost(name: str) -> bool:
        if name in spec.known or (uses[name] == 1 and name not in hidden):
            return True
        alone = build_kernel(spec, roles._replace(uncertain=frozenset([name])))
        return not (name in roles.uncertain | spec.outputs or alone.linear_in_data)

    gaps: dict[str, Gaps] = {n: "dropped" if is_lost(n) else "filled" for n in spec.variables}
    exact = {name for name in gaps if gaps[name] == "filled"} - roles.uncertain
    kernel = build_kernel(spec, roles._replace(uncertain=roles.uncertain | exact))
    is_rough = _jumps(kernel) or kernel.cornered & exact
    if is_rough or (spec.is_lagged and not kernel.linear_in_data):
        return plain, gaps | dict.fromkeys(exact, "refused")
    return kernel, gaps


def _jumps(kernel: Kernel) -> bool:
    """Whether an uncertain variable meets a step, other than one between branches that meet."""
    curvatures = (n for binding in kernel.bindings for n in binding.template.data_hessian.values())
    nodes = ancestry(curvatures)
    steps = {node.operands[0] for node in nodes if node.operation == "impulse"}
    steps -= {node.operands[0] for node in nodes if node.operation == "rounded_impulse"}
    return any(node.operation not in CONDITIONS for node in steps)
