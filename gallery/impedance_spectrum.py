"""
An impedance spectrum, from the fit to the paper
================================================

A cell's impedance is measured over six decades of frequency, to about an ohm. Does it have one
relaxation or two? The answer, its figures and its table all come from the fit.
"""

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

one = xm.Model("Z = R0 + R1/(1 + 2j*pi*f*tau1)", parameters="R0 R1 tau1")
two = xm.Model(
    "Z = R0 + R1/(1 + 2j*pi*f*tau1) + R2/(1 + 2j*pi*f*tau2)", parameters="R0 R1 tau1 R2 tau2"
)
truth = {"R0": 12.0, "R1": 80.0, "tau1": 2e-2, "R2": 9.0, "tau2": 1.5e-3}
spectrum = two.simulate(truth, {"f": np.geomspace(0.1, 1e5, 43)}, {"Z": 0.8}, rng=1).data

# %%
# One arc or two?
# ---------------
# The first circuit is the second with R2 = 0. The ranking finds that out, and adds an F test. As
# tau2 has no meaning there, its p-value is only a guide. The data are complex, so ``real`` says
# that the parameters are not.

ranking = xm.compare({"one arc": one, "two arcs": two}, spectrum, real=list(truth))
print(ranking)

fit = ranking.fits[ranking.best]
print(f"\n{fit.summary()}")

# %%
# The figures
# -----------
# A complex output of a frequency is drawn as a Nyquist plot unasked. The contours show how the two
# resistances trade against each other.

plane, residuals = fit.plot()
residuals.set_xlabel("frequency (Hz)")
fit.plot("bode")
fit.plot("contour", x="R1 R2")

# %%
# The table
# ---------

print(fit.summary(level=0.68).latex())
print(f"\nThe polarisation resistance is {fit.derived('R1 + R2'):.2uS} ohm.")
plt.show()
