"""
Three series that drive each other
==================================

Rain wets the soil, and the soil feeds a river. Rain and river are gauged well, but the soil probe
is noisy and was out for a month. Does the rain reach the river directly, or only through the soil?
"""

# %%
# The record
# ----------
# Each series is a departure from its seasonal mean. In truth the rain has no direct path: the entry
# in the last row and first column is zero.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.models.var(1, 3)
A = np.array([[0.3, 0.0, 0.0], [0.8, 0.6, 0.0], [0.0, 0.7, 0.4]])
probe = {"y": [0, 1.0, 0]}
y = model.simulate({"const": 0, "A1": A}, 600, probe, [1.0, 0.5, 0.3], rng=4).data["y"]

# %%
# The ordinary VAR
# ----------------
# Least squares takes the probe at its word. It understates what the soil does, and makes up for
# that with paths that do not exist.

ordinary = model.fit({"y": y})
print(model, ordinary.params["A1"].round(2), sep="\n")

# %%
# With the probe's noise, and its gap
# -----------------------------------

gappy = y.copy()
gappy[60:90, 1] = np.nan
fit = model.fit({"y": gappy}, sigma={"y[1]": xm.ESTIMATE}, equation_sigma=xm.ESTIMATE)
print(fit.summary())
print("The next three days:", fit.forecast(3)["y"].value.round(2), sep="\n")

axes = fit.plot()
for panel, name in zip(axes, ["rain", "soil", "river"], strict=False):
    panel.set(ylabel=name, xlim=(0, 150))
plt.show()
