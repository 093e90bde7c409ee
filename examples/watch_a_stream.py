"""Watch windows of sensor readings: raise alarms on odd rows, and refit when the process drifts."""

import numpy as np

from gpupca import PCA, Monitor

rng = np.random.default_rng(0)
before = rng.standard_normal((3, 20))
after = before + 0.3 * rng.standard_normal((3, 20))


def readings(mixing: np.ndarray, rows: int) -> np.ndarray:
    """Twenty sensors that follow three hidden factors."""
    return rng.standard_normal((rows, 3)) @ mixing + 0.3 * rng.standard_normal((rows, 20))


windows = [readings(before if hour < 4 else after, 1000) for hour in range(8)]
windows[2][500, 7] += 15  # one bad reading

monitor = Monitor(PCA(3, scale=True), alpha=0.001).fit(readings(before, 4000))
for hour, window in enumerate(windows):
    alarms = np.count_nonzero(monitor.predict(window) == -1)
    print(f"hour {hour}: {alarms:4} alarms", end="")

    if monitor.drift(window).drifted:
        # Refit only once the new behaviour is known to be normal, or a fault becomes the norm.
        monitor.fit(window)
        print(", drifted: refitted on this window", end="")
    else:
        spe = monitor.statistics(window).spe
        row = spe.argmax()
        if spe[row] > 3 * monitor.spe_limit_:
            sensor = monitor.contributions(window[[row]]).argmax()
            print(f", row {row} is far out because of sensor {sensor}", end="")
    print()
