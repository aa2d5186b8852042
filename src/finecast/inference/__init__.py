"""From observations to forecasts: history matching, calibration, forecasts and sensitivity."""
