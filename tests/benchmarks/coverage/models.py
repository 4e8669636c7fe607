"""The features that make up a model. The first equation generates y, most often from x."""

from tests.benchmarks.coverage.draws import pilot
from tests.benchmarks.coverage.grammar import Axis
from tests.benchmarks.coverage.system import Equation

TIME, RESPONSE, MEMORY = Axis("time"), Axis("response"), Axis("memory")
SYSTEM, LOOP, FORM = Axis("system", none=5), Axis("loop", none=4), Axis("form", none=6)
SPELLING = Axis("spelling", none=8)
AXES = (TIME, RESPONSE, MEMORY, SYSTEM, LOOP, FORM, SPELLING)


def _first_equation(system, rng):
    # The intercept keeps y positive, for relative errors and for powers.
    system.add_equation(rng, "y", system.parameter(rng, 2, 3))


def _add(system, *terms):
    system.equations[0].terms += terms


def _times(system, rng, text, low=0.8, high=1.5):
    return f"{system.parameter(rng, low, high)}*{text}"


def _centred_output(system):
    """y less its mean, for a term that acts only near zero."""
    return f"y[{{}}] - {pilot(system)['y'].mean():.1f}"


@TIME.feature("static")
def static(system, rng):
    _first_equation(system, rng)


@TIME.feature("lagged", 1.3)
def lagged(system, rng):
    system.is_lagged = True
    _first_equation(system, rng)


@RESPONSE.feature("linear", 4, traits=["input"])
def linear(system, rng):
    for name in ("x", "u")[: 1 + (rng.random() < 0.3)]:
        _add(system, _times(system, rng, system.input(name)))


@RESPONSE.feature("nonlinear in parameters", 1.5, traits=["input", "curve"])
def nonlinear_in_parameters(system, rng):
    shape, low, high = [
        ("exp({k}*(2 - {x}))", 0.7, 1.0),
        ("tanh(2*({x} - {k}))", 1.6, 2.4),
        ("exp(-2*({x} - {k})**2)", 1.6, 2.4),
    ][rng.integers(3)]
    curve = shape.format(x=system.input("x"), k=system.parameter(rng, low, high))
    _add(system, _times(system, rng, curve, 1.2, 2))


@RESPONSE.feature("nonlinear in data", 1.5, traits=["input", "curve"])
def nonlinear_in_data(system, rng):
    x = system.input("x")
    for text in [(x, f"({x} - 2)**2"), (f"sin(2*{x})",)][rng.integers(2)]:
        _add(system, _times(system, rng, text))


@RESPONSE.feature("no input", 1.5, needs=["lagged"])
def no_input(system, rng):
    pass


@MEMORY.feature("first order", 2, needs=["lagged"], traits=["recursion"])
def first_order(system, rng):
    _add(system, _times(system, rng, "y[t-1]", 0.55, 0.85))


@MEMORY.feature("second order", 2, needs=["lagged"], traits=["recursion"])
def second_order(system, rng):
    _add(system, _times(system, rng, "y[t-1]", 0.9, 1.1), _times(system, rng, "y[t-2]", -0.6, -0.2))


@MEMORY.feature("nonlinear recursion", needs=["lagged"], traits=["recursion"])
def nonlinear_recursion(system, rng):
    _add(system, _times(system, rng, f"tanh({_centred_output(system).format('t-1')})", 0.7, 1.2))


@MEMORY.feature("finite response", needs=["lagged", "linear"])
def finite_response(system, rng):
    _add(system, _times(system, rng, "x[t-2]", 0.4, 0.8))


def _follower(system, rng, output, source):
    """An equation that reads an earlier variable, and leaves out the first one's inputs."""
    terms = [system.parameter(rng, 2, 3), _times(system, rng, f"{source}[t]", 0.5, 1)]
    if system.is_lagged and rng.random() < 0.5:
        terms.append(_times(system, rng, f"{output}[t-1]", 0.3, 0.6))
    system.add_equation(rng, output, *terms)


@SYSTEM.feature("two equations", 1.5, traits=["system"])
def two_equations(system, rng):
    _follower(system, rng, "w", "y")


@SYSTEM.feature("three equations", traits=["system"])
def three_equations(system, rng):
    _follower(system, rng, "w", "y")
    _follower(system, rng, "v", rng.choice(["y", "w"]))


@SYSTEM.feature("simultaneous", needs=["static"], traits=["system"])
def simultaneous(system, rng):
    _add(system, _times(system, rng, "w[t]", -0.35, -0.2))
    _follower(system, rng, "w", "y")
    system.equations[1].terms.append(_times(system, rng, system.input("z")))


@SYSTEM.feature("latent state", 1.5)
def latent_state(system, rng):
    """y fixes the scale of the state. With no recursion, only w can tell their errors apart."""
    state = system.equations[0]
    has_recursion = "y[" in state.right
    state.terms = [term.replace("y[", "s[") for term in state.terms]
    state.output, state.left, system.latent = "s", "s[t]", ["s"]
    system.add_equation(rng, "y", "s[t]")
    if not has_recursion or rng.random() < 0.3:
        system.add_equation(rng, "w", _times(system, rng, "s[t]"))


_LOOP = {"needs": ["recursion", "linear"], "unless": ["system", "latent state"]}


@LOOP.feature("closed loop", 2, **_LOOP, traits=["loop"])
def closed_loop(system, rng):
    """A controller of which the fit knows nothing. The input as drawn is its set point."""
    feedback = f"-0.4*({_centred_output(system).format('t')})"
    system.equations.append(Equation("x", ["x[t]", feedback], None, 0.0))


@LOOP.feature("modelled loop", **_LOOP, traits=["loop"])
def modelled_loop(system, rng):
    system.inputs.remove("x")
    terms = system.parameter(rng, 6, 7), _times(system, rng, "y[t]", -0.3, -0.2)
    system.add_equation(rng, "x", *terms)


@FORM.feature(
    "parameter on the output",
    2,
    needs=["linear"],
    unless=["nonlinear recursion", "latent state", "simultaneous"],
)
def parameter_on_the_output(system, rng):
    """The equation as divided by the coefficient of x, or as solved for x."""
    equation = system.equations[0]
    intercept, driven, *others = equation.terms
    gain, x = driven.split("*")
    system.truth[gain] = round(float(rng.uniform(1.2, 2)), 2)
    if others or rng.random() < 0.5:
        equation.left, equation.solved = f"{gain}*y[t]", f"{{}}/{gain}"
        equation.terms = [intercept, x, *others]
    else:
        equation.left = f"(y[t] - {intercept})/{gain}"
        equation.terms, equation.solved = [x], f"{intercept} + {gain}*{{}}"


_TRANSFORMED = {
    "needs": ["static", "linear"],
    "unless": ["system", "latent state"],
    "traits": ["transformed"],
}


@FORM.feature("log of the output", **_TRANSFORMED)
def log_of_the_output(system, rng):
    system.equations[0].left, system.equations[0].solved = "log(y[t])", "exp({})"


@FORM.feature("Box-Cox", 1.5, **_TRANSFORMED)
def box_cox(system, rng):
    power, equation = system.parameter(rng, 0.3, 0.6), system.equations[0]
    equation.left = f"(y[t]**{power} - 1)/{power}"
    equation.solved = f"(1 + {power}*{{}})**(1/{power})"


@SPELLING.feature("a user's functions", needs=["nonlinear in parameters | nonlinear recursion"])
def a_users_functions(system, rng):
    system.supplied = ("exp", "tanh")


@SPELLING.feature("definitions, names and vectors", 0.5)
def definitions_names_and_vectors(system, rng):
    system.is_respelt = True
