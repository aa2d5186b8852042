"""`fc.load`: open a saved fit or match."""

import os
from typing import Any

from finecast.data.covariances import Covariance
from finecast.fitting import storage
from finecast.fitting.fit import Fit, Settings
from finecast.inference.match import Match
from finecast.inference.measurements import Measurements
from finecast.inference.metric import Metric
from finecast.inference.rules import Rule
from finecast.inference.sketch import Sketch
from finecast.inference.wave import LeftOut, Wave

# Like `storage.TYPES`, the names and fields of these are the format.
TYPES = Fit, Settings, Match, Wave, LeftOut, Measurements, Covariance, Rule, Metric, Sketch


def load(path: str | os.PathLike[str]) -> Any:
    """Open the `Fit` or `Match` that its `save` wrote.

    Examples
    --------
    >>> fit.save("fit.nc")
    >>> fc.load("fit.nc").outputs
    ('rate', 'pressure')
    """
    return storage.load(path, *TYPES)
