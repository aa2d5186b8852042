"""A waterflooded oil reservoir, simulated in twelve layers (fine) or two (coarse)."""

from .case import LAYERS, STEP_ENDS, build_reservoir
from .inputs import INPUTS, checked, out_of_range
from .outputs import OUTPUTS, read_outputs
from .solver import FlowError, run

__all__ = ["INPUTS", "OUTPUTS", "simulate"]


def simulate(inputs: dict[str, float], level: str) -> dict[str, float]:
    """Run seven years of production. Deterministic, and safe to call from several threads.

    Parameters
    ----------
    inputs
        A multiplier for every name in `INPUTS`. All ones is the base case.
    level
        "coarse" or "fine".

    Returns
    -------
    dict
        A value for every name in `OUTPUTS`, in that order.

    Raises
    ------
    ValueError
        If the level is unknown, or an input is unknown, missing or not physical.
    """
    if level not in LAYERS:
        raise ValueError(f"unknown level {level!r}; the levels are 'coarse' and 'fine'")
    multipliers = checked(inputs)
    reservoir = build_reservoir(multipliers, level)
    try:
        states = {state.day: state for state in run(reservoir, STEP_ENDS)}
    except FlowError as error:
        raise ValueError(f"cannot simulate inputs as extreme as {out_of_range(multipliers)}: {error}") from error
    return read_outputs(reservoir, states)
