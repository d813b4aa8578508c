"""A grid of registered teeth in one image, for visual inspection of a dataset."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from raydent.geometry.surface import Surface
from raydent.report.renderer import FIELD_OF_VIEW_MM, VIEW_CENTER_MM, render_surface

_VIEWS = ("occlusal", "buccal")
_VIEW_PX = 160
_MARGIN_PX = 8
_LINE_HEIGHT_PX = 16
_MAX_NOTE_LINES = 3
_MAX_COLUMNS = 5
_TEXT_WIDTH_PX = len(_VIEWS) * _VIEW_PX
_TILE_WIDTH_PX = _TEXT_WIDTH_PX + 2 * _MARGIN_PX
_TILE_HEIGHT_PX = _VIEW_PX + (1 + _MAX_NOTE_LINES) * _LINE_HEIGHT_PX + 2 * _MARGIN_PX
_HEADING_PX = _LINE_HEIGHT_PX + 2 * _MARGIN_PX
_TEXT_COLOR, _MUTED_COLOR = "#1f2428", "#59636b"
_BORDER_COLOR, _ERROR_COLOR = "#d9dde0", "#b3261e"


@dataclass(frozen=True)
class ContactSheetTile:
    """One scan of the sheet. `surface` is None if the scan could not be read or registered."""

    label: str
    note: str
    surface: Surface | None
    is_rejected: bool = False


def render_contact_sheet(tiles: Sequence[ContactSheetTile]) -> bytes:
    """Return a PNG of `tiles` in row-major order. Rejected ones have a red border and a label."""
    # Pillow's own font lacks Greek, Cyrillic and most accents.
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
    column_count = min(max(len(tiles), 2), _MAX_COLUMNS)
    height = _HEADING_PX + math.ceil(len(tiles) / column_count) * _TILE_HEIGHT_PX
    sheet = Image.new("RGB", (column_count * _TILE_WIDTH_PX, height), "white")
    heading = f"Occlusal (buccal side up) and buccal views, each {FIELD_OF_VIEW_MM:g} mm wide."
    ImageDraw.Draw(sheet).text((_MARGIN_PX, _MARGIN_PX), heading, _MUTED_COLOR, font)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        corner = (column * _TILE_WIDTH_PX, _HEADING_PX + row * _TILE_HEIGHT_PX)
        sheet.paste(_render_tile(tile, font), corner)
    png = io.BytesIO()
    sheet.save(png, "PNG", compress_level=3)
    return png.getvalue()


def _render_tile(tile: ContactSheetTile, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("RGB", (_TILE_WIDTH_PX, _TILE_HEIGHT_PX), "white")
    draw = ImageDraw.Draw(image)
    if tile.surface is None:
        draw.text((_TILE_WIDTH_PX / 2, _VIEW_PX / 2), "no image", _MUTED_COLOR, font, anchor="mm")
    else:
        surface = _center_surface(tile.surface)
        views = np.hstack([render_surface(surface, view=view, size_px=_VIEW_PX) for view in _VIEWS])
        image.paste(Image.fromarray(views), (_MARGIN_PX, _MARGIN_PX))
    note = f"Rejected: {tile.note}" if tile.is_rejected else tile.note
    lines = [(_truncate_start(tile.label, font), _TEXT_COLOR)]
    lines += [
        (line, _ERROR_COLOR if tile.is_rejected else _MUTED_COLOR)
        for line in _wrap_text(note, font)
    ]
    for index, (line, color) in enumerate(lines):
        draw.text((_MARGIN_PX, _MARGIN_PX + _VIEW_PX + index * _LINE_HEIGHT_PX), line, color, font)
    border_box = (2, 2, _TILE_WIDTH_PX - 3, _TILE_HEIGHT_PX - 3)
    draw.rectangle(
        border_box,
        outline=_ERROR_COLOR if tile.is_rejected else _BORDER_COLOR,
        width=2 if tile.is_rejected else 1,
    )
    return image


def _center_surface(surface: Surface) -> Surface:
    """Center a rejected scan that is still in its scanner's frame, outside the field of view."""
    offset = np.median(surface.vertices, axis=0) - VIEW_CENTER_MM
    if np.abs(offset).max() < FIELD_OF_VIEW_MM / 2:
        return surface
    return Surface(surface.vertices - offset, surface.faces)


def _truncate_start(text: str, font: ImageFont.FreeTypeFont) -> str:
    """Return the longest suffix of `text` that fits, because file names differ at the end."""
    text = " ".join(text.split())[-200:]
    while font.getlength(text) > _TEXT_WIDTH_PX:
        text = "…" + text[2:]
    return text


def _wrap_text(text: str, font: ImageFont.FreeTypeFont) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and font.getlength(f"{lines[-1]} {word} …") <= _TEXT_WIDTH_PX:
            lines[-1] += f" {word}"
        elif len(lines) < _MAX_NOTE_LINES:
            lines.append(_truncate_start(word, font))
        else:
            lines[-1] += " …"
            break
    return lines
