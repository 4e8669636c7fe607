"""A true system, with its errors, and what a user would tell the fit about it."""

from dataclasses import dataclass, field

import numpy as np

import xlsmodel as xm

_LETTERS = "abcdfghkmpqr"


@dataclass
class Equation:
    """``left`` = the sum of ``terms``, in text that both Python and xlsmodel can read.

    ``solved`` gives the output from the right side and its error, which stand in the braces. The
    fit is not told of an equation that has no ``left``.
    """

    output: str
    terms: list[str]
    left: str | None
    sigma: float
    solved: str = "{}"

    @property
    def right(self):
        return " + ".join(self.terms)

    @property
    def respelt(self):
        """With a name, and its terms as a vector that a definition sums."""
        name = self.output
        return f"{name}_sum := sum([{', '.join(self.terms)}]); {name}_law: {self.left} = {name}_sum"


@dataclass
class System:
    """Variables are written with the index t, which a static model drops."""

    is_lagged: bool = False
    is_continuous: bool = False
    equations: list[Equation] = field(default_factory=list)
    truth: dict[str, float] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    latent: list[str] = field(default_factory=list)
    supplied: tuple[str, ...] = ()  # the functions that the model is given as numpy's
    is_respelt: bool = False
    # The true errors. A pair that correlates is of variables, or of equations by number.
    sigma: dict[str, float] = field(default_factory=dict)
    relative: set[str] = field(default_factory=set)
    counted: list[str] = field(default_factory=list)
    uneven: set[str] = field(default_factory=set)
    correlation: dict[tuple, float] = field(default_factory=dict)
    tail_degrees: int | None = None
    limits: dict[str, float] = field(default_factory=dict)  # of y, "below" and "above"
    gaps: dict[str, float] = field(default_factory=dict)
    records: int = 1
    record_length: int | None = None
    # The level of each noise term. The labels of `site` are so many, or else one for ten rows.
    noise: dict[str, float] = field(default_factory=dict)
    labels: int | None = None
    incidental: dict[str, float] = field(default_factory=dict)  # the mean of those not in `truth`
    # What the fit is told: which variables and equations have unknown levels, and so on.
    estimated: set[str | int] = field(default_factory=set)
    overstatement: float = 1.0
    options: dict = field(default_factory=dict)

    @property
    def written(self):
        return [equation for equation in self.equations if equation.left]

    @property
    def outputs(self):
        """The measured variables that the written equations generate."""
        return [each.output for each in self.written if each.output not in self.latent]

    @property
    def parameters(self):
        return [*dict.fromkeys(name.partition("[")[0] for name in (*self.incidental, *self.truth))]

    def parameter(self, rng, low, high):
        """The name of a new parameter, whose true value is drawn from this range."""
        name = _LETTERS[len(self.parameters)]
        self.truth[name] = round(float(rng.uniform(low, high)), 2)
        return name

    def input(self, name):
        """The text of a sample of an input: the last one if the model is lagged."""
        if name not in self.inputs:
            self.inputs.append(name)
        return f"{name}[t-1]" if self.is_lagged else f"{name}[t]"

    def add_equation(self, rng, output, *terms):
        sigma = round(float(rng.uniform(0.3, 0.6)), 2)
        self.equations.append(Equation(output, [*terms], f"{output}[t]", sigma))

    def text(self):
        lines = (e.respelt if self.is_respelt else f"{e.left} = {e.right}" for e in self.written)
        text = "; ".join(lines)
        return text if self.is_lagged and not self.is_continuous else text.replace("[t]", "")

    def model(self):
        """It declares no more than a reader of a rearranged equation would need to be told."""
        functions = {name: getattr(np, name) for name in self.supplied if f"{name}(" in self.text()}
        roles = {"latent": self.latent, "noise": [*self.noise], "functions": functions or None}
        if not self.is_lagged and any(equation.solved != "{}" for equation in self.written):
            if "x" in self.sigma:
                roles["outputs"] = [equation.output for equation in self.written]
            else:
                roles["known"] = self.inputs
        return xm.Model(self.text(), self.parameters, **roles)

    def arguments(self):
        """Those of ``fit``. They describe the errors, and choose no criterion, solver or start."""

        def stated(key, size):
            if key in self.uneven:
                return f"{key}_sigma"
            size = xm.ESTIMATE if key in self.estimated else size * self.overstatement
            return xm.Relative(size) if key in self.relative else size

        sizes = {k: each.sigma for k, each in enumerate(self.written) if each.sigma}
        sigma = {name: stated(name, size) for name, size in self.sigma.items()}
        sigma |= {} if self.estimated else self.noise
        return {
            "sigma": sigma | dict.fromkeys(self.counted, xm.Poisson()) or None,
            "equation_sigma": {k: stated(k, size) for k, size in sizes.items()} or None,
            **{side: {"y": side} for side in self.limits},
            **self.options,
        }
