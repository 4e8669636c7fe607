"""
A drug in a population
======================

Thirty patients each take one dose, and give five samples of blood. That is too few for a curve of
their own. How fast does the population clear the drug, and how much do patients differ?
"""

# %%
# The model
# ---------
# ``u`` and ``v`` are drawn once for each patient, and ``e`` for each sample, as a share of it.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model(
    """
    absorption := ka*exp(u[patient])
    elimination := ke*exp(v[patient])
    curve := exp(-elimination*hours) - exp(-absorption*hours)
    conc = dose/V*absorption/(absorption - elimination)*curve*(1 + e)
    """,
    parameters="ka ke V",
    noise="u v e",
)
design = {
    "patient": np.repeat(np.arange(1, 31), 5),
    "hours": np.tile([0.5, 1.5, 4, 10, 24], 30),
    "dose": 300,
}
true, spread = {"ka": 1.5, "ke": 0.09, "V": 32}, {"u": 0.5, "v": 0.25, "e": 0.08}
trial = model.simulate(true, design, sigma=spread, rng=3)

# %%
# The fit
# -------
# It needs no start. All three levels are estimated, since none is given.

fit = model.fit(trial.data)
print(fit.summary())
print(f"half-life: {fit.derived('log(2)/ke'):.2u} hours")
fit.plot()

# %%
# A known patient, and a new one
# ------------------------------
# Five samples narrow the forecast for patient 1. For a label that the fit has not seen, it has the
# whole spread of the population.

troughs = fit.predict({"patient": [1, 99], "hours": 36, "dose": 300})["conc"]
print("at 36 hours:", troughs.value.round(2), "+/-", troughs.stderr.round(2))
plt.show()
