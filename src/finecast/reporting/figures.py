"""The report's figures, as images that live inside the page."""

import base64
import io
import warnings
from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def image(draw: Callable[[Axes], object], width: float, height: float, keep_key: bool = False) -> str:
    """A PNG data address. The page has one key for the fits, so a figure's own is dropped unless it is kept."""
    return grid_image(lambda figure: draw(figure.subplots()), width, height, keep_key)


def grid_image(draw: Callable[[Figure], object], width: float, height: float, keep_key: bool = True) -> str:
    draw(figure := Figure(figsize=(width, height), layout="constrained"))
    for ax in () if keep_key else figure.axes:
        if key := ax.get_legend():
            key.remove()
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The page gives every name in full beside its figure, in the browser's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
