"""PNG export in the style that all plots share."""

import io

from matplotlib.figure import Figure


def export_png(figure: Figure) -> bytes:
    """Hide the top and right spines of `figure`, and return it as a PNG."""
    for axes in figure.axes:
        if "top" in axes.spines:
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
