"""Principal component regression on spectra: more wavelengths than samples, all collinear."""

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

from gpupca import PCRCV

# Five substances, each with one absorption peak. The target is the first one's concentration.
rng = np.random.default_rng(0)
wavelengths = np.linspace(900, 1700, 200)
centres = np.array([1210, 1150, 1290, 1400, 1550])
peaks = np.exp(-(((wavelengths - centres[:, None]) / 60) ** 2))
concentrations = rng.random((360, 5))
X = concentrations @ peaks + 0.01 * rng.standard_normal((360, len(wavelengths)))
y = concentrations[:, 0] + 0.05 * rng.standard_normal(360)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=160, random_state=0)

pcr = PCRCV(max_components=20, cv=5).fit(X_train, y_train)
print(f"Cross-validation chooses {pcr.n_components_} components")
for name, model in [("PCR", pcr), ("least squares", LinearRegression().fit(X_train, y_train))]:
    print(f"RMSE of {name}: {root_mean_squared_error(y_test, model.predict(X_test)):.3f}")
