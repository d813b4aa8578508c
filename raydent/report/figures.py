"""The figures of an evaluation, as PNG."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from raydent.evaluation.examples import ReportExample
from raydent.geometry.surface import FloatArray, Surface
from raydent.report.camera import ViewDirection, find_change_view
from raydent.report.colormap import apply_colormap, format_tick_labels
from raydent.report.png_export import export_png
from raydent.report.renderer import render_surface

_STEP_TITLES = ("Original", "Reconstruction", "Translation", "Cycle")


def plot_age_histogram(ages: Mapping[str, Sequence[float]], footnote: str = "") -> bytes:
    """Return a stacked histogram of `ages`, which are in years and by domain."""
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    axes = figure.subplots()
    all_ages = np.concatenate(list(ages.values()))
    bins = np.arange(np.floor(all_ages.min()), all_ages.max() + 1.5) - 0.5
    axes.hist(list(ages.values()), bins.tolist(), stacked=True, label=list(ages))
    axes.set(xlabel="Age, years", ylabel="Teeth")
    for text in axes.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    add_footnote(figure, footnote)
    return export_png(figure)


def plot_translation_steps(
    examples: Sequence[ReportExample], limit_mm: float, footnote: str = ""
) -> bytes:
    """Plot one row per example: the scan, its reconstruction, its translation and its cycle."""
    figure = Figure(figsize=(9.5, 1.9 * len(examples) + 0.3), layout="constrained")
    grid = figure.subplots(len(examples), len(_STEP_TITLES), squeeze=False)
    for example, row in zip(examples, grid, strict=True):
        view = find_example_view(example)
        for axes, (surface, values) in zip(row, _list_panels(example), strict=True):
            draw_surface(axes, surface, values, limit_mm, view)
        rank = example.rank.split()[0]
        row[0].set_ylabel(f"{example.direction}\n{rank}", parse_math=False)
    for axes, step in zip(grid[0], _STEP_TITLES, strict=True):
        axes.set_title(step)
    if examples[0].translated is None:
        add_legend(figure, limit_mm, [example.change_mm for example in examples])
    add_footnote(figure, footnote)
    return export_png(figure)


def find_example_view(example: ReportExample) -> ViewDirection:
    """Face the true change if it is known, so that a model's failure to make it is visible."""
    true_mm = example.true_distances_mm
    return find_change_view(
        example.original.vertices, example.change_mm if true_mm is None else true_mm
    )


def draw_surface(
    axes: Axes,
    surface: Surface,
    values_mm: FloatArray | None,
    limit_mm: float,
    view: str | ViewDirection = "oblique",
) -> None:
    """Draw `surface` from `view`, colored by the per-vertex `values_mm` if given."""
    axes.imshow(render_surface(surface, values_mm, limit_mm, view, 288)[24:-24])
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def add_legend(figure: Figure, limit_mm: float, changes_mm: Sequence[FloatArray]) -> None:
    """Add a color bar. An end that any value of `changes_mm` exceeds is labeled "or more"."""
    colormap = ListedColormap(apply_colormap(np.linspace(-limit_mm, limit_mm, 512), limit_mm) / 255)
    scale = ScalarMappable(Normalize(-limit_mm, limit_mm), colormap)
    color_bar = figure.colorbar(scale, ax=figure.axes, shrink=0.7, label="Change, mm")
    labels = format_tick_labels(limit_mm, changes_mm)
    color_bar.set_ticks(np.linspace(-limit_mm, limit_mm, len(labels)).tolist(), labels=labels)


def add_footnote(figure: Figure, footnote: str) -> None:
    """Draw `footnote` below `figure`, unless it is empty."""
    if footnote:
        figure.supxlabel(footnote, fontsize="medium", parse_math=False)


def _list_panels(example: ReportExample) -> list[tuple[Surface, FloatArray | None]]:
    displaced_panel = (
        Surface(example.translated_vertices, example.original.faces),
        example.change_mm,
    )
    return [
        (example.original, None),
        (example.reconstructed, None),
        displaced_panel if example.translated is None else (example.translated, None),
        (example.cycled, None),
    ]
