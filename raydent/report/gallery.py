"""A page of teeth before and after."""

from collections.abc import Sequence

from raydent.report.html_pages import render_page
from raydent.report.viewer import ViewerItem, build_viewer_data


def render_gallery_page(
    items: Sequence[ViewerItem], *, title: str, notices: Sequence[str] = ()
) -> str:
    """Return a self-contained HTML page of `items`, with `notices` above the viewer."""
    return render_page(
        "gallery.html", title=title, notices=notices, viewer_data=build_viewer_data(items)
    )
