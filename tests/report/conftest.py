import os
import shutil

import numpy as np
import pytest
import trimesh
from playwright.sync_api import sync_playwright

from raydent.geometry.surface import Surface

OFFLINE_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",
]


@pytest.fixture(scope="session")
def sphere():
    """A sphere of 8 mm diameter, with its top at z = 5 like a registered crown."""
    mesh = trimesh.creation.icosphere(4, radius=4)
    return Surface.from_arrays(mesh.vertices + np.array([0, 0, 1]), mesh.faces)


@pytest.fixture(scope="module")
def browser():
    names = ["chromium", "chromium-browser", "google-chrome"]
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_ARGUMENTS)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML from a file. The test fails if the page has an error or requests anything.

    Keyword arguments are options of `Browser.new_page`, such as `viewport`.
    """
    path = tmp_path / "page.html"
    pages, errors = [], []

    def open_html(html, script="", **options):
        page = browser.new_page(
            **{"viewport": {"width": 900, "height": 700}} | options, offline=True
        )
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on(
            "request", lambda request: request.url != path.as_uri() and errors.append(request.url)
        )
        path.write_text(html, encoding="utf-8")
        page.add_init_script(script + ";")
        page.goto(path.as_uri())
        return page

    yield open_html
    for page in pages:
        page.close()
    assert errors == []
