import base64
import io

import numpy as np
import pytest
import trimesh
from PIL import Image
from playwright.sync_api import expect

from raydent.geometry.surface import Surface
from raydent.report.gallery import render_gallery_page
from raydent.report.viewer import ViewerItem, build_viewer_data
from tests.report.browser_checks import (
    LAPTOP,
    PHONE,
    assert_color_bar_is_printed,
    extract_pdf_text,
    print_pdf,
)

# three.js logs an error of its own before it throws.
NO_WEBGL = "HTMLCanvasElement.prototype.getContext = () => null; console.error = console.warn"


@pytest.fixture
def items(sphere):
    """A mesh with a loss at its top, and a cloud with an equal gain."""
    change = -np.maximum(sphere.vertices[:, 2] - 3.6, 0)
    displacement = change[:, None] * [0, 0, 1]
    return [
        ViewerItem(
            "mesh", sphere, sphere.vertices + displacement, change, {"Side": "left", "1": "second"}
        ),
        ViewerItem(
            "cloud",
            Surface.from_arrays(sphere.vertices),
            sphere.vertices - displacement,
            -change,
            {},
        ),
    ]


def capture_panels(page):
    url = page.evaluate("document.querySelector('canvas').toDataURL()")
    image = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
    return np.hsplit(np.array(image, int), 2)


def detect_warm_and_cool_pixels(panel):
    redness = panel[..., 0] - panel[..., 2]
    return bool((redness > 60).sum() > 200), bool((redness < -40).sum() > 200)


def is_similar(first, second):
    return np.abs(first - second).mean() < 0.1


def test_viewer_shows_change_in_right_panel_for_meshes_and_clouds(open_page, items):
    page = open_page(render_gallery_page(items, title="Teeth", notices=[]))
    assert [detect_warm_and_cool_pixels(panel) for panel in capture_panels(page)] == [
        (False, False),
        (True, False),
    ]
    assert page.locator("dl > *").all_inner_texts() == ["Side", "left", "1", "second"]
    assert page.locator("[data-part=ticks] span").last.inner_text() == "+1.5"
    mesh_coverage = (capture_panels(page)[0][..., 3] > 0).mean()
    page.get_by_role("button", name="cloud").click()
    assert [detect_warm_and_cool_pixels(panel) for panel in capture_panels(page)] == [
        (False, False),
        (False, True),
    ]
    assert (capture_panels(page)[0][..., 3] > 0).mean() == pytest.approx(mesh_coverage, rel=0.1)


def test_viewer_morphs_with_slider_and_shares_camera_between_panels(open_page, items):
    page = open_page(render_gallery_page(items, title="Teeth", notices=[]))
    page.get_by_role("button", name="buccal").click()
    page.get_by_label("Colours").uncheck()
    before, after = capture_panels(page)
    assert detect_warm_and_cool_pixels(after) == (False, False)
    assert after[..., 3].sum() < 0.95 * before[..., 3].sum()

    page.get_by_role("slider").fill("0")
    page.mouse.move(200, 250)
    page.mouse.down(button="right")
    page.mouse.move(240, 270)
    page.mouse.up(button="right")
    assert is_similar(*capture_panels(page)) and not is_similar(capture_panels(page)[0], before)


def test_viewer_show_displays_data_after_page_load(open_page, items):
    page = open_page(render_gallery_page([], title="Teeth", notices=[]))
    assert page.locator("#viewer").is_hidden()
    page.evaluate(
        "data => document.getElementById('viewer').viewer.show(data)", build_viewer_data(items)
    )
    assert detect_warm_and_cool_pixels(capture_panels(page)[1]) == (True, False)


def test_viewer_escapes_user_text_and_shows_summary_without_webgl(open_page, sphere):
    text = "</script><!--<b>{{ 1 }}</b> & 'ü\""
    item = ViewerItem(text, sphere, sphere.vertices, np.zeros(len(sphere.vertices)), {text: text})
    html = render_gallery_page([item], title=text, notices=[text])
    page = open_page(html, NO_WEBGL)
    assert page.locator("h1, [role=note], h2, dt, dd").all_inner_texts() == [text] * 5
    assert page.get_by_text("WebGL turned off").is_visible()
    policy = page.locator("meta[http-equiv]").get_attribute("content")
    assert "default-src 'none'" in policy and "connect-src 'none'" in policy


def test_viewer_item_rejects_wrong_value_count(sphere):
    with pytest.raises(ValueError, match="each vertex"):
        ViewerItem("short", sphere, sphere.vertices, np.zeros(3), {})


def measure_outline_radius(page, class_name):
    path = page.locator(f"svg path.{class_name}")
    return path.evaluate("path => path.getBBox().width") / 2


def test_cross_section_translates_and_rotates_through_different_meshes(open_page, sphere):
    coarse = trimesh.creation.icosphere(3, radius=1)
    after = Surface.from_arrays(coarse.vertices * [2, 3, 3] + [0, 0, 1], coarse.faces)
    item = ViewerItem("two scans", sphere, after, np.full(len(after.vertices), -1.0), {})
    page = open_page(render_gallery_page([item], title="Teeth"))
    assert page.get_by_role("slider").count() == 0
    before_panel, after_panel = capture_panels(page)
    assert detect_warm_and_cool_pixels(after_panel) == (True, False)
    assert after_panel[..., 3].sum() < 0.6 * before_panel[..., 3].sum()

    page.get_by_label("Cross-section").check()
    assert page.locator("svg").get_by_text("1 mm").is_visible()
    assert measure_outline_radius(page, "before") == pytest.approx(4, abs=0.02)
    assert measure_outline_radius(page, "after") == pytest.approx(3, abs=0.02)
    page.get_by_label("Turn").fill("0")
    assert measure_outline_radius(page, "after") == pytest.approx(2, abs=0.02)
    page.get_by_label("Move").fill("0.6")
    assert measure_outline_radius(page, "before") == pytest.approx(4 * 0.8, abs=0.02)
    assert not is_similar(capture_panels(page)[0], before_panel)


def measure_silhouette_area(page):
    return (capture_panels(page)[0][..., 3] > 0).sum()


@pytest.mark.parametrize("options", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_legend_is_in_view_and_labels_exceeded_ends(open_page, items, options):
    page = open_page(render_gallery_page([], title="Teeth", notices=["A notice."] * 3), **options)
    data = build_viewer_data(items, limit_mm=1.0)
    page.evaluate("data => document.getElementById('viewer').viewer.show(data)", data)
    ticks = page.locator("[data-part=ticks] span")
    assert ticks.first.inner_text() == "\N{MINUS SIGN}1 or more"
    assert ticks.last.inner_text() == "+1 or more"
    for selector in (".viewer-legend", "canvas"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == options["viewport"]["width"]
    rows, columns = np.nonzero(capture_panels(page)[0][..., 3])
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), abs=2)  # The sphere is not stretched.


def test_print_keeps_color_bar_and_summary(open_page, items):
    pdf = print_pdf(open_page(render_gallery_page(items, title="Teeth"), **LAPTOP))
    assert_color_bar_is_printed(pdf)
    assert {"+1.5", "Side", "left"} <= set(extract_pdf_text(pdf).split())


def test_keyboard_rotates_zooms_pans_and_resets(open_page, items):
    page = open_page(
        render_gallery_page(items, title="Teeth"), viewport={"width": 500, "height": 400}
    )
    initial_panel, initial_area = capture_panels(page)[1], measure_silhouette_area(page)
    page.keyboard.press("Tab")
    expect(page.locator("canvas")).to_be_focused()
    for key, inverse_key in [
        ("ArrowLeft", "ArrowRight"),
        ("ArrowUp", "ArrowDown"),
        ("Shift+ArrowLeft", "Shift+ArrowRight"),
        ("ArrowDown", "Home"),
    ]:
        page.keyboard.press(key)
        assert not is_similar(capture_panels(page)[1], initial_panel), key
        assert page.evaluate("scrollY") == 0
        page.keyboard.press(inverse_key)
        assert is_similar(capture_panels(page)[1], initial_panel), inverse_key
    page.keyboard.press("+")
    assert measure_silhouette_area(page) > 1.4 * initial_area
    for key in ("-", "-"):
        page.keyboard.press(key)
    assert measure_silhouette_area(page) < 0.7 * initial_area
    page.keyboard.press("Home")
    page.keyboard.press("Control+=")
    assert is_similar(capture_panels(page)[1], initial_panel)


def perform_touch_gesture(page, start_offsets, end_offsets):
    """Move one finger per `(x, y)` offset, in pixels from the center of the canvas."""
    box = page.locator("canvas").bounding_box()
    center = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    session = page.context.new_cdp_session(page)
    for step, offsets in enumerate(np.linspace(start_offsets, end_offsets, 4)):
        points = [
            {"id": index, "x": x, "y": y}
            for index, (x, y) in enumerate((center + offsets).tolist())
        ]
        event_type = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_touch_rotates_and_zooms(open_page, items):
    page = open_page(render_gallery_page(items, title="Teeth"), **PHONE)
    expect(page.get_by_text("pinch to zoom")).to_be_visible()
    initial_panel, initial_area = capture_panels(page)[1], measure_silhouette_area(page)
    perform_touch_gesture(page, [(0, 20)], [(30, -30)])
    assert not is_similar(capture_panels(page)[1], initial_panel)
    assert measure_silhouette_area(page) == pytest.approx(initial_area, rel=0.05)
    perform_touch_gesture(page, [(-40, 0), (40, 0)], [(-70, 0), (70, 0)])
    assert measure_silhouette_area(page) > 2 * initial_area
    assert page.evaluate("visualViewport.scale") == 1
