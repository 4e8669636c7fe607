"""
A calibration curve that can be inverted
========================================

A detector saturates, and its nine standards are themselves uncertain. A free cubic bends over at
the top, so one reading would stand for two concentrations. We know better: a blank reads zero, and
the response never falls.
"""

# %%
# The standards
# -------------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("y = c0 + c1*x + c2*x**2 + c3*x**3", parameters="c0 c1 c2 c3")
sigma = {"x": 0.1, "y": 0.04}

rng = np.random.default_rng(5)
standards = np.linspace(0.5, 10, 9)
data = {
    "x": standards + rng.normal(0, sigma["x"], 9),
    "y": 1 - (1 - standards / 10) ** 3 + rng.normal(0, sigma["y"], 9),
}

# %%
# What we know, as constraints
# ----------------------------
# The slope is linear in the coefficients, so we can ask that it is not negative on a fine grid.

grid = np.linspace(0, 10, 101)


def physics(v):
    return [v["c0"] == 0, v["c1"] + 2 * v["c2"] * grid + 3 * v["c3"] * grid**2 >= 0]


free = model.fit(data, sigma)
fit = model.fit(data, sigma, constraints=physics)
print(fit.summary())
print(f"The constraints raise the cost from {free.cost:.1f} to {fit.cost:.1f}.")

# %%
# The two curves
# --------------

figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.errorbar(data["x"], data["y"], sigma["y"], sigma["x"], "k.", label="standards")
for label, own in {"free": free, "constrained": fit}.items():
    axes.plot(grid, np.polynomial.polynomial.polyval(grid, own.theta), label=label)
axes.set(xlabel="concentration (mg/L)", ylabel="response")
axes.legend()
plt.show()
