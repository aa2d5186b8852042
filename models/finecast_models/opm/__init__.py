"""A three-phase reservoir for OPM Flow. The files beside this one are what `finecast run` needs."""

from pathlib import Path

FOLDER = Path(__file__).parent
