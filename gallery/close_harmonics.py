"""
Two harmonics closer than the Fourier resolution
================================================

Forty complex samples hold two tones half a Fourier bin apart, so their spectrum shows a single
peak. Can we tell them apart?
"""

# %%
# The signal
# ----------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

n, sigma = 40, 0.03
truth = np.array([0.2, 0.2 + 0.5 / n])
noise = np.random.default_rng(0).normal(size=(n, 2)) @ [1, 1j] / np.sqrt(2)
y = np.exp(2j * np.pi * np.outer(np.arange(n), truth)) @ [1, -0.8j] + sigma * noise

# %%
# The model
# ---------
# The frequencies are real, and the amplitudes complex like the data. No start is needed.

model = xm.Model("y[t] = a*exp(2j*pi*f*t) + b*exp(2j*pi*g*t)", parameters="a b f g")
fit = model.fit({"y": y}, sigma={"y": sigma}, real="f g")
print(fit.summary())

frequencies = np.sort([fit.params["f"], fit.params["g"]])

# %%
# Against the spectrum
# --------------------

grid = np.linspace(0.12, 0.29, 500)
spectrum = np.abs(np.exp(-2j * np.pi * np.outer(grid, np.arange(n))) @ y) / n

figure, ax = plt.subplots(layout="constrained")
ax.plot(grid, spectrum, label="Fourier spectrum")
for tone, amplitude in [("f", "a"), ("g", "b")]:
    where, height = fit.params[tone], abs(fit.params[amplitude])
    ax.errorbar(where, height, 2 * fit.stderr[amplitude], 2 * fit.stderr[tone], "o", color="C1")
ax.plot([], "o", color="C1", label="fitted tones")
ax.vlines(truth, 0, [1, 0.8], "k", "dotted", label="true tones")
ax.set(xlabel="frequency (cycles a sample)", ylabel="amplitude")
ax.legend()
plt.show()
