"""Records of a System. Numpy alone draws them, so that they owe nothing to the package."""

import numpy as np

_WARM_UP = 60
# Simultaneous equations are contractions, which so many sweeps solve to rounding.
_SWEEPS = 60
# The steps in which a differential equation goes from one sample to the next.
_STEPS = 4
_FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sin", "tanh")}


def draw(system, rng, runs, n):
    """Columns (runs, n) as ``fit_many`` takes them, or for each run a list of its records."""
    count = n // system.record_length if system.record_length else system.records
    columns = _readings(system, rng, true_values(system, rng, runs * count, n // count))
    if count == 1:
        return columns
    return [
        [member(columns, run * count + record) for record in range(count)] for run in range(runs)
    ]


def member(data, run):
    """What one run, or a slice of them, gets of the data."""
    return data[run] if isinstance(data, list) else {k: values[run] for k, values in data.items()}


def true_values(system, rng, runs, n):
    """variable → (runs, n). Inputs lie between 0.5 and 3.5, and are coloured in a lagged model."""
    shape = (n + _WARM_UP * system.is_lagged, runs)
    values = {equation.output: np.zeros(shape) for equation in system.equations}
    for name in system.inputs:
        white = rng.uniform(0.5, 3.5, shape)
        values[name] = 0.7 * white + 0.3 * np.roll(white, 1, 0) if system.is_lagged else white
    if system.is_continuous:
        _integrate(system, rng, values)
        values["t"] = np.arange(shape[0])[:, None] + np.zeros(shape)
        return {name: samples[-n:].T for name, samples in values.items()}
    errors = _standard_errors(system, rng, range(len(system.equations)), shape)
    if system.tail_degrees:
        for error in errors.values():
            error /= np.sqrt(rng.chisquare(system.tail_degrees, shape) / system.tail_degrees)
    steps = [
        f"{each.output}[t] = " + each.solved.format(f"({each.right} + {each.sigma}*errors[{k}][t])")
        for k, each in enumerate(system.equations)
    ]
    program = compile("\n".join(steps).replace("[site]", "[t]"), "<system>", "exec")
    drawn = _groups_and_noise(system, rng, shape)
    values |= {"site": drawn["site"]} if "[site]" in system.text() else {}
    names = {**_FUNCTIONS, **system.truth, **drawn, **values, "errors": errors}
    sweeps = _SWEEPS if len(steps) > 1 else 1
    for names["t"] in range(2, shape[0]) if system.is_lagged else [slice(None)] * sweeps:
        exec(program, names)
    return {name: samples[-n:].T for name, samples in values.items()}


def _integrate(system, rng, values):
    """By Runge and Kutta's steps, each between two halves of its white noise."""
    moving = [each for each in system.equations if "'" in each.left]
    read = [each for each in system.equations if each not in moving]
    names = [*(each.output for each in moving), *system.inputs]
    scope = _FUNCTIONS | system.truth

    def function(equations):
        rights = ", ".join(each.right.replace("[t]", "") for each in equations)
        return eval(f"lambda {', '.join(names)}: [{rights}]", scope)

    slopes, h = function(moving), 1 / _STEPS
    inputs = np.reshape([values[name] for name in system.inputs], (-1, *values["y"].shape))
    strengths = np.array([[each.sigma] for each in moving]) * np.sqrt(h / 2)
    states = np.zeros((len(moving), *values["y"].shape))
    for t in range(1, states.shape[1]):
        x, shares = states[:, t - 1], np.linspace(0, 1, 2 * _STEPS + 1)[:, None, None]
        u = (1 - shares) * inputs[:, t - 1] + shares * inputs[:, t]
        for k, kicks in enumerate(strengths * rng.normal(size=(_STEPS, 2, *x.shape))):
            x = x + kicks[0]
            a = np.array(slopes(*x, *u[2 * k]))
            b = np.array(slopes(*(x + h / 2 * a), *u[2 * k + 1]))
            c = np.array(slopes(*(x + h / 2 * b), *u[2 * k + 1]))
            d = np.array(slopes(*(x + h * c), *u[2 * k + 2]))
            x = x + h / 6 * (a + 2 * b + 2 * c + d) + kicks[1]
        states[:, t] = x
    values |= zip(names, states, strict=False)
    for each, true in zip(read, function(read)(*states, *inputs), strict=True):
        values[each.output] = rng.normal(true, each.sigma)


def _groups_and_noise(system, rng, shape):
    """The value at each sample of the labels, of what they index, and of the other noise terms."""
    site = np.arange(shape[0]) % system.labels if system.labels else np.arange(shape[0]) // 10
    found, each = {"site": site[:, None] + np.zeros(shape, int)}, (site.max() + 1, shape[1])
    for name in system.parameters:
        if name in system.incidental:
            found[name] = rng.normal(system.incidental[name], 0.5, each)[site]
        elif name not in system.truth:
            found[name] = np.array([system.truth[f"{name}[{k}]"] for k in site])[:, None]
    for name, level in system.noise.items():
        is_grouped = f"{name}[site]" in system.text()
        found[name] = level * (
            rng.normal(size=each)[site] if is_grouped else rng.normal(size=shape)
        )
    return found


def pilot(system):
    """A few true samples of each variable, from which to set centres and sizes."""
    return true_values(system, np.random.default_rng(0), 50, 20)


def _readings(system, rng, values):
    columns = {name: true for name, true in values.items() if name not in system.latent}
    shape = next(iter(columns.values())).shape
    for name, error in _standard_errors(system, rng, system.sigma, shape).items():
        size = system.sigma[name] * (np.abs(values[name]) if name in system.relative else 1)
        if name in system.uneven:
            size = size * rng.uniform(0.4, 1.6, shape)
            columns[f"{name}_sigma"] = size * system.overstatement
        columns[name] = values[name] + size * error
    for name in system.counted:
        columns[name] = 1.0 * rng.poisson(np.maximum(values[name], 0))
    for side, limit in system.limits.items():
        columns[side] = columns["y"] < limit if side == "below" else columns["y"] > limit
        columns["y"] = np.where(columns[side], limit, columns["y"])
    for name, share in system.gaps.items():
        columns[name] = np.where(rng.random(shape) < share, np.nan, columns[name])
    return columns


def _standard_errors(system, rng, keys, shape):
    errors = {key: rng.normal(size=shape) for key in keys}
    for (first, second), rho in system.correlation.items():
        if first in errors:
            errors[second] = rho * errors[first] + np.sqrt(1 - rho**2) * errors[second]
    return errors
