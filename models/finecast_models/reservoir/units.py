"""Constants for metric field units: m, day, bar, mD, cP and kg/m³."""

DARCY = 0.00852702  # m³/day through 1 m² of 1 mD rock, at 1 cP and 1 bar/m
GRAVITY = 9.80665e-5  # bar per metre of a fluid of 1 kg/m³
YEAR = 365.25  # days
