"""Viewport presets and assertions shared by the page tests."""

import io
import subprocess

import numpy as np
from PIL import Image

from raydent.report.colormap import build_color_stops
from tests.system_tools import require_programs

LAPTOP = {"viewport": {"width": 1366, "height": 657}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def print_pdf(page, paper_format="A4"):
    """Print with the browser's defaults, which omit backgrounds."""
    require_programs("pdftotext", "pdftoppm")
    return page.pdf(format=paper_format)


def extract_pdf_text(pdf):
    command = ["pdftotext", "-layout", "-", "-"]
    return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()


def assert_color_bar_is_printed(pdf):
    """One pixel row of the first page must contain both ends of the colormap."""
    command = ["pdftoppm", "-singlefile", "-r", "60"]
    image = subprocess.run(command, input=pdf, capture_output=True, check=True).stdout
    pixels = np.array(Image.open(io.BytesIO(image)), int)
    stops = build_color_stops(1.0)
    loss_rows, gain_rows = (
        (np.abs(pixels - stops[index][1]).max(axis=2) < 12).any(axis=1) for index in (0, -1)
    )
    assert (loss_rows & gain_rows).any()
