"""
Two thermocouples: from an equation to exported code
====================================================

A thermocouple lags behind a flame's temperature, by a time that changes with the flow and so cannot
be calibrated beforehand. Two of different thickness, side by side, can calibrate each other. How
well can that work, does XLS beat the usual methods, and can the result run on the test rig?
"""

# %%
# The equation
# ------------
# In each step a probe closes a share of its gap to the gas: ``k`` for the slow one, and ``k/r`` for
# the fast one. Eliminating the gas temperature leaves one exact equation in two noisy series.
import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

import xlsmodel as xm

probes = xm.Model(
    "slow[t] - slow[t-1] = r*(fast[t] - fast[t-1]) + k*(fast[t-1] - slow[t-1])", parameters="r k"
)
true, sigma = {"r": 0.4, "k": 0.1}, {"fast": 1.0, "slow": 1.0}

t = np.arange(400)
gas = 40 * np.sin(0.05 * t) + 25 * np.sin(0.21 * t) + 15 * np.sin(0.5 * t)
inputs = {"fast": 900 + signal.lfilter([0, 0.25], [1, -0.75], gas)}

# %%
# What the experiment allows
# --------------------------
# No data exist yet. The bound says that 400 samples can give the slow probe's share to about 1%.
print(probes.cramer_rao(true, inputs, sigma))


# %%
# A study beside the usual methods
# --------------------------------
# Least squares takes the noise of the differences for signal. Instrumental variables avoid that by
# weighing each row with earlier readings, whose noise is independent of its own.
def instruments(table):
    fast, slow = table["fast"], table["slow"]
    regressors = np.column_stack([np.diff(fast), (fast - slow)[:-1]])
    earlier, now = regressors[:-2], regressors[2:]
    r, k = np.linalg.solve(earlier.T @ now, earlier.T @ np.diff(slow)[2:])
    return {"r": r, "k": k}


estimators = {
    "least squares": {"criterion": "ls", "equation_sigma": xm.ESTIMATE},
    "instruments": instruments,
    "XLS": {"criterion": "xls"},
}
study = xm.monte_carlo(probes, true, inputs, sigma=sigma, estimators=estimators, runs=200, rng=1)
print(study)

# %%
# XLS fills the grey band, which is the least scatter that an unbiased method could have.
study.plot()
plt.show()

# %%
# One record
# ----------
# The time constants, in samples, follow from the parameters.
data = probes.simulate(true, inputs, sigma, rng=2).data
fit = probes.fit(data, sigma, criterion="xls")
lags = fit.derived(["-1/log(1 - k/r)", "-1/log(1 - k)"])
print(lags, lags.conf_int(method="profile"))

# %%
# Code for the rig
# ----------------
# The source needs only numpy and scipy. Saved as a file, it is a module to import.
source = probes.export(sigma)
print(source[: source.index('"""', 3)])

rig = {}
exec(source, rig)
result = rig["estimate"](data)
print(result["params"], result["stderr"])
