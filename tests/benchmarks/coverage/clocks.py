"""The feature that moves a recursion into continuous time, with one sample a unit of time."""

from tests.benchmarks.coverage.grammar import Axis
from tests.benchmarks.coverage.system import Equation

CLOCK = Axis("clock", none=3)
AXES = (CLOCK,)

# What a differential equation refuses, or cannot say. An input's gap is no gap there, but a line.
_DISCRETE = [
    *("loop", "parameter on the output", "definitions, names and vectors", "three equations"),
    *("moving average", "input gaps", "heavy tails", "an intercept for each of three labels"),
    *("equations of given correlation", "equations of unknown correlation"),
]


@CLOCK.feature("differential equations", needs=["recursion"], unless=_DISCRETE)
def differential_equations(system, rng):
    """A first-order recursion keeps its mean. A second-order one becomes a damped spring."""
    system.is_continuous = True
    for equation in system.equations[:]:
        name = equation.output
        if f"{name}[t-2]" in equation.right:
            speed = f"{name}_speed"
            equation.terms = [
                each.replace(f"{name}[t-1]", f"(-{speed}[t])") for each in equation.terms
            ]
            equation.output, equation.left = speed, f"{speed}'"
            system.latent.append(speed)
            system.equations.append(Equation(name, [f"{speed}[t]"], f"{name}'", 0.0))
        elif f"{name}[t-1]" in equation.right:
            equation.terms.append(f"(-{name}[t])")
            equation.left = f"{name}'"
        equation.terms = [
            each.replace("t-1]", "t]").replace("t-2]", "t]") for each in equation.terms
        ]
