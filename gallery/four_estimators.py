"""
LS, TLS, structured TLS and XLS side by side
============================================

A filter's input and output are both measured with noise, and the filter model is not exact either.
Least squares blames the equations for everything. Total least squares blames the data, and its
structured form also knows that one sample appears in several rows. XLS weighs both kinds of error.
Which recovers the taps?
"""

# %%
# One model, four criteria
# ------------------------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("y[t] = b0*u[t] + b1*u[t-1] + b2*u[t-2]", parameters="b0 b1 b2")
taps = np.array([1.0, -0.8, 0.5])
errors = {"sigma": {"u": 0.5, "y": 0.3}, "equation_sigma": 0.6}

rng = np.random.default_rng(0)
n = 3000
u = rng.normal(size=n)
y = np.convolve(u, taps)[:n] + rng.normal(0, 0.6, n)
data = {"u": u + rng.normal(0, 0.5, n), "y": y + rng.normal(0, 0.3, n)}

fits = {name: model.fit(data, **errors, criterion=name) for name in ("ls", "tls", "stls", "xls")}
for name, fit in fits.items():
    print(f"{name:>4}: {fit.theta.round(3)}, off by {np.linalg.norm(fit.theta - taps):.3f}")

# %%
# Each report knows what its criterion left out
# ---------------------------------------------

print(fits["ls"].summary())

# %%
# The errors of the taps
# ----------------------
# Least squares shrinks the taps and both forms of TLS inflate them. Only the 95% intervals of XLS
# hold all three true values.

figure, panels = plt.subplots(1, 3, sharey=True, figsize=(7, 3), layout="constrained")
for panel, name, true in zip(panels, model.parameters, taps, strict=True):
    values, spreads = np.transpose([(fit.params[name], fit.stderr[name]) for fit in fits.values()])
    panel.errorbar(values, [key.upper() for key in fits], xerr=1.96 * spreads, fmt="o")
    panel.axvline(true, color="k", linestyle=":")
    panel.set_xlabel(f"{name} (dotted: true)")
panels[0].invert_yaxis()
plt.show()
