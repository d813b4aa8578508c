import io

import numpy as np
import pytest
from PIL import Image

from raydent.geometry.surface import Surface
from raydent.report.contact_sheet import ContactSheetTile, render_contact_sheet
from raydent.report.renderer import FIELD_OF_VIEW_MM, VIEW_CENTER_MM, render_surface


def is_red(image):
    return image[..., 0] > 3.0 * image[..., 1]


@pytest.mark.parametrize("view", ["occlusal", "buccal", "oblique"])
def test_render_surface_has_same_scale_in_every_view(sphere, view):
    image = render_surface(sphere, view=view, size_px=160)
    assert (image.shape, image.dtype) == ((160, 160, 3), np.uint8)
    area_mm2 = (image.min(axis=2) < 250).mean() * FIELD_OF_VIEW_MM**2
    assert area_mm2 == pytest.approx(np.pi * 4**2, rel=0.04)


@pytest.mark.parametrize(("view", "right_mm"), [("occlusal", 2), ("buccal", -2)])
def test_render_surface_is_unmirrored_and_occludes_far_side(sphere, view, right_mm):
    offset = np.array([2, 2.45, 2.45])
    sphere = Surface(sphere.vertices - [0, 0, 1] + VIEW_CENTER_MM, sphere.faces)
    near, far = (
        -2.0 * (np.linalg.norm(sphere.vertices - VIEW_CENTER_MM - side * offset, axis=1) < 0.8)
        for side in (1, -1)
    )
    rows, columns = np.nonzero(is_red(render_surface(sphere, near, view=view, size_px=160)))
    assert (columns.mean() / 10 - 8, 8 - rows.mean() / 10) == pytest.approx(
        (right_mm, 2.45), abs=0.3
    )
    assert not is_red(render_surface(sphere, far, view=view)).any()


def test_render_surface_is_independent_of_winding(sphere):
    faces = sphere.faces.copy()
    flipped = np.random.default_rng(0).random(len(faces)) < 0.5
    faces[flipped] = faces[flipped, ::-1]
    assert (
        np.abs(
            render_surface(Surface(sphere.vertices, faces)) - render_surface(sphere).astype(int)
        ).max()
        <= 1
    )


def test_render_surface_matches_for_cloud_and_mesh(sphere):
    values = sphere.vertices[:, 0] / 4
    mesh, cloud = (
        render_surface(sphere, values),
        render_surface(Surface.from_arrays(sphere.vertices), values),
    )
    assert np.abs(mesh - cloud.astype(int)).mean() < 3


@pytest.mark.parametrize("faces", [None, [[0, 0, 1]]])
@pytest.mark.parametrize("points", [[[0, 0, 0], [0, 0, 0]], [[1e30, 0, 0], [0, -1e30, 0]]])
def test_render_surface_is_blank_for_degenerate_scans(points, faces):
    assert render_surface(Surface.from_arrays(points, faces), size_px=64).mean() > 254


def test_contact_sheet_preserves_order_and_accepts_any_text(sphere):
    distant_surface = Surface(sphere.vertices + 500, sphere.faces)
    tiles = [
        ContactSheetTile(
            "$\\frac{$ 歯\n\udcff" + "x" * 500, "broken " * 99, None, is_rejected=True
        ),
        ContactSheetTile("b.ply", "", distant_surface, is_rejected=False),
    ]
    sheet = np.array(Image.open(io.BytesIO(render_contact_sheet(tiles))))
    first, second = np.hsplit(sheet, 2)
    assert is_red(first).any() and not is_red(second).any()
    assert first[50:190, 10:-10].mean() > 250 > second[50:190, 10:-10].mean()
    assert Image.open(io.BytesIO(render_contact_sheet([]))).format == "PNG"
