"""
A few echoes, heard through a noisy input
=========================================

A channel has three echoes among 24 possible delays, and we measure its input with noise as well as
its output. Which delays are real, and how strong are they?
"""

# %%
# The channel
# -----------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("y[t] = sum(h[k]*u[t-k] for k in range(24))", parameters="h")
taps = np.zeros(24)
taps[[2, 9, 17]] = [1.0, -0.6, 0.4]

rng = np.random.default_rng(0)
u = rng.normal(size=600)
sigma = {"u": 0.5, "y": 0.2}
data = {
    "u": u + rng.normal(0, sigma["u"], 600),
    "y": np.convolve(u, taps)[:600] + rng.normal(0, sigma["y"], 600),
}

# %%
# Select, and then estimate
# -------------------------
# Least squares shrinks every echo by a fifth, because of the input's noise, and fills the other
# delays with clutter. A lasso penalty on the XLS cost sets those to exactly zero. It also biases
# the rest and gives no error bars, so we fit again with the silent delays fixed.

plain = model.fit(data)
lasso = model.fit(data, sigma, penalty="400*sum(abs(h[k]) for k in range(24))")
silent = {name: 0.0 for name, value in lasso.params.items() if value == 0}
refit = model.fit(data, sigma, fixed=silent)

for name in (name for name in refit.params if name not in silent):
    print(f"{name:6} {refit.params[name]:6.3f} +/- {refit.stderr[name]:.3f}")

# %%
# The impulse response
# --------------------

delays = np.arange(24)
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.bar(delays, taps, color="0.85", label="truth")
axes.plot(delays - 0.25, plain.theta, "x", label="least squares")
axes.plot(delays, lasso.theta, ".", label="XLS with a lasso")
bars = 2 * np.array(list(refit.stderr.values()))
axes.errorbar(delays + 0.25, refit.theta, bars, fmt="_", label="refit, ± 2 standard errors")
axes.set(xlabel="delay (samples)", ylabel="gain")
axes.legend()
plt.show()
