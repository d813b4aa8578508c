"""The chart of each tooth position. docs/data.md has their measurements."""

from dataclasses import dataclass

from raydent.geometry.chart import SPHERICAL_CHART, Chart
from raydent.teeth.fdi import FdiNumber


@dataclass(frozen=True)
class ToothChart:
    """A `chart`, and the point of the simulator's frame at which its rays start."""

    chart: Chart = SPHERICAL_CHART
    origin_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)


# By the right tooth's number. A template stores its chart, so a change here affects no stored one.
# These are near the optima of `benchmarks/chart.py --search`. Anterior teeth are stretched about a
# quarter more along z, which costs little area and gives the edge, where wear falls, more cells.
_STRETCHED_CHARTS = {
    11: ToothChart(Chart((1.0, 0.6, 1.9)), (0.0, 0.0, -2.2)),
    12: ToothChart(Chart((1.0, 0.75, 1.8)), (0.0, 0.1, -1.1)),
    13: ToothChart(Chart((1.0, 0.85, 1.6)), (0.0, 0.2, -1.5)),
    41: ToothChart(Chart((1.0, 0.7, 2.1)), (0.0, 0.1, -1.3)),
    42: ToothChart(Chart((1.0, 0.7, 1.9)), (0.0, 0.0, -1.5)),
    43: ToothChart(Chart((1.0, 0.8, 1.8)), (0.0, 0.1, -2.0)),
    44: ToothChart(Chart((1.0, 1.0, 1.45)), (0.0, 0.0, -1.8)),
    45: ToothChart(Chart((1.0, 1.0, 1.45)), (0.0, 0.0, -1.8)),
}


def get_tooth_chart(tooth: FdiNumber) -> ToothChart:
    """Return the chart of `tooth`. That of molars and upper premolars is spherical."""
    return _STRETCHED_CHARTS.get(tooth.to_side("right").number, ToothChart())
