"""
Reading a concentration off a calibration curve
===============================================

An instrument is calibrated on standards whose concentrations are themselves a little uncertain,
and its response flattens as they rise. What are the concentrations of three unknown samples, and
how far can each be trusted?
"""

# %%
# The calibration
# ---------------
# Each standard is good to 1% of its concentration, and each reading to 0.015.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("signal = top*c / (half + c)", parameters="top half")
sigma = {"c": xm.Relative(0.01), "signal": 0.015}
standards = {"c": [0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 25]}
data = model.simulate({"top": 2.0, "half": 6.0}, standards, sigma, rng=1).data

fit = model.fit(data, sigma)
print(fit.summary())

# %%
# The unknowns
# ------------
# Naming the input as the target inverts the curve. The standard error covers the reading and the
# calibration, and grows quickly where the curve is flat.

readings = np.array([0.55, 1.15, 1.5])
unknowns = fit.predict({"signal": readings}, target="c")["c"]
low, high = unknowns.conf_int()
for row in zip(readings, unknowns.value, unknowns.stderr, low, high, strict=True):
    print("signal {:.2f}: c = {:5.2f} +/- {:.2f}, 95% from {:5.2f} to {:5.2f}".format(*row))

# %%
# Four readings of the last sample share one concentration, given as a single missing value.

repeated = fit.predict({"signal": [1.5, 1.48, 1.51, 1.51], "c": np.nan}, target="c")["c"]
print(repeated)

# %%
# The figure
# ----------
# Each interval is about as wide as the band for a new reading, crossed horizontally.

grid = np.linspace(0, 26, 200)
curve = fit.predict({"c": grid})["signal"]

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
band = curve.conf_int(observation=True)
ax.fill_between(grid, *band, alpha=0.25, linewidth=0, label="95% band of a reading")
ax.plot(grid, curve.value, linewidth=1, label="calibration")
ax.plot(data["c"], data["signal"], "k.", label="standards")
ax.hlines(readings, 0, unknowns.value, "C1", ":", linewidth=1)
ax.vlines(unknowns.value, 0.05, readings, "C1", ":", linewidth=1)
reach = high - unknowns.value
ax.errorbar(unknowns.value, [0.05] * 3, xerr=reach, fmt="C1.", capsize=4, label="unknowns, 95%")
ax.set(xlabel="concentration", ylabel="signal", xlim=(0, 26), ylim=(0, 2))
ax.legend(loc="upper left", frameon=False, ncols=2)
plt.show()
