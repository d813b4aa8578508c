"""Draw the README's picture with the demo's model: python docs/picture.py raydent-demo/model"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import raydent
from raydent.geometry.surface import Surface
from raydent.model.model import SIMULATED_NOTICE
from raydent.report.figures import add_footnote, add_legend, draw_surface
from raydent.teeth.simulator import SimulatedMolar

LIMIT_MM = 1.0

model = raydent.load(sys.argv[1])
figure = Figure(figsize=(11, 2.55), layout="constrained")
panels = figure.subplots(1, 4)
changes_mm = []
for source, (age, verb) in enumerate([(19, "aged"), (76, "de-aged")]):
    scan = SimulatedMolar(source).generate_scan(age, ring_count=80)
    translation = model.translate_aligned_scans([model.align_scan(scan)], source, 1 - source)[0]
    changes_mm.append(translation.change_mm)
    before_axes, after_axes = panels[2 * source : 2 * source + 2]
    draw_surface(before_axes, scan, None, LIMIT_MM)
    draw_surface(
        after_axes, Surface(translation.vertices, scan.faces), translation.change_mm, LIMIT_MM
    )
    before_axes.set_title(f"A simulated tooth at {age}")
    after_axes.set_title(f"The same, {verb}")
add_legend(figure, LIMIT_MM, changes_mm)
add_footnote(figure, SIMULATED_NOTICE if model.metadata.cohort.simulated else "")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
