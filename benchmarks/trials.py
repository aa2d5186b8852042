"""One trial of matching, calibration and forecasting, with a known truth."""

import contextlib
import signal
import time

import numpy as np
import pandas as pd

import finecast as fc

NOISE = 0.05


@contextlib.contextmanager
def limited(seconds):
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def observe(truth, spreads, rng):
    """The outputs that `spreads` names, each to 5% of its spread."""
    sd = NOISE * spreads
    value = truth[sd.index] + sd * rng.standard_normal(len(sd))
    return pd.DataFrame({"output": sd.index, "value": value.to_numpy(), "sd": sd.to_numpy()})


def inside(values, ends):
    return np.mean((ends[:, 0] <= values) & (values <= ends[:, 1]))


def calibration_scores(fit, truth, observed, before, discrepancy=None):
    """Coverage of the true inputs and future, and widths over those of the forecast from `before` calibration."""
    posterior, seconds = timed(fc.calibrate, fit, observed, discrepancy=discrepancy)
    future, inputs = before["output"].values, posterior["posterior"]["inputs"]
    after = fc.forecast(fit, future, over=posterior, discrepancy=discrepancy, draws=2)
    width, actual = np.ptp(before["interval"].values, axis=1), truth[future].to_numpy()
    reach = 1.96 * np.sqrt(after["adjusted_variance"].values)
    return {
        "inputs covered": inside(
            truth[inputs["input"].values], inputs.quantile([0.025, 0.975], ("chain", "draw")).values.T
        ),
        "future covered": inside(actual, after["interval"].values),
        "width over before": np.mean(np.ptp(after["interval"].values, axis=1) / width),
        "Bayes linear: future covered": np.mean(np.abs(actual - after["adjusted_mean"].values) <= reach),
        "Bayes linear: width over before": np.mean(2 * reach / width),
        "seconds a calibration": seconds,
        "effective draws": posterior.attrs["ess"],
        "calibrations with a warning": bool(posterior.attrs["notes"]),
    }
