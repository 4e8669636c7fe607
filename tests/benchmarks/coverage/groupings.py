"""The features that add groups and noise terms to the first equation."""

from tests.benchmarks.coverage.grammar import Axis

GROUPS, NOISE_TERMS = Axis("groups", none=9), Axis("noise terms", none=7)
AXES = (GROUPS, NOISE_TERMS)

_PLAIN = [
    *("system", "latent state", "loop", "transformed", "parameter on the output"),
    *("counts", "robust", "a lower limit", "limits on both sides", "a common factor"),
    *("relative errors", "relative errors with scatter"),
]
_MANY = [*_PLAIN, "recursion", "several records", "many short records"]


@GROUPS.feature("an intercept for each of three labels", unless=["no input", *_PLAIN])
def few_labels(system, rng):
    name, terms = next(iter(system.truth)), system.equations[0].terms
    level = system.truth.pop(name)
    system.truth |= {f"{name}[{k}]": round(level + rng.uniform(-0.5, 0.5), 2) for k in range(3)}
    terms[0], system.labels = f"{name}[site]", 3


@GROUPS.feature("an intercept for every ten rows", needs=["input"], unless=_MANY)
def many_labels(system, rng):
    """They are too many to be held to the aims themselves, and must not bias the others."""
    name, terms = next(iter(system.truth)), system.equations[0].terms
    system.incidental[name], terms[0] = system.truth.pop(name), f"{name}[site]"


@GROUPS.feature("random intercepts", unless=_MANY)
@GROUPS.feature(
    "random intercepts of counts", 4, needs=["scattered counts"], unless=["several records"]
)
def random_intercepts(system, rng):
    system.equations[0].terms.append("offset[site]")
    system.noise["offset"] = round(float(rng.uniform(0.3, 1)), 2)


@GROUPS.feature("random gains", needs=["static", "input"], unless=[*_MANY, "noisy inputs"])
def random_gains(system, rng):
    """They enter nonlinearly."""
    system.equations[0].terms[-1] += "*exp(gain[site])"
    system.noise["gain"] = round(float(rng.uniform(0.1, 0.3)), 2)


_SCATTER = ["scatter", "given levels | estimated scatter"]


@NOISE_TERMS.feature("moving average", 2, needs=["lagged", *_SCATTER], unless=_PLAIN)
def moving_average(system, rng):
    equation = system.equations[0]
    equation.terms += ["shock[t]", f"{system.parameter(rng, 0.3, 0.7)}*shock[t-1]"]
    system.noise["shock"], equation.sigma = equation.sigma, 0.0


@NOISE_TERMS.feature(
    "errors that grow with the signal",
    needs=["static", "linear", *_SCATTER],
    unless=[*_PLAIN, "noisy inputs"],
)
def growing_errors(system, rng):
    system.equations[0].terms[1] += "*(1 + share[t])"
    system.noise["share"] = round(float(rng.uniform(0.15, 0.3)), 2)
