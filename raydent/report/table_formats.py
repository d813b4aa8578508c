"""A table of estimates, for a page, CSV or LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass

from raydent.csv_export import format_csv
from raydent.evaluation.confidence_intervals import IntervalEstimate


@dataclass(frozen=True)
class ReportColumn:
    """The display format of the metric `key`. Values are multiplied by `scale`."""

    key: str
    title: str
    scale: float = 1
    digits: int = 2
    csv_header: str = ""  # Defaults to `title`. Users' scripts read it, so it must not change.

    def format_estimate(self, estimate: IntervalEstimate) -> list[str]:
        """Return the value, lower bound and upper bound of `estimate` as text."""
        values = estimate["value"], estimate["low"], estimate["high"]
        return [f"{self.scale * value:.{self.digits}f}" for value in values]


@dataclass(frozen=True)
class ReportRow:
    """One system's formatted estimates for a direction or domain. A missing cell is None."""

    system: str
    group: str
    cells: list[list[str] | None]


@dataclass(frozen=True)
class ReportTable:
    """A table of estimates. `name` is its file stem and its HTML ID."""

    name: str
    title: str
    caption: str
    columns: Sequence[ReportColumn]
    rows: Sequence[ReportRow]
    footnote: str = ""  # Included in every format, because each is shared on its own.

    def to_csv(self) -> str:
        """Return the table as CSV, with value, low and high columns for each metric."""

        def build_record(row: ReportRow) -> dict[str, str]:
            cells = {"system": row.system, "teeth": row.group}
            for column, texts in zip(self.columns, row.cells, strict=True):
                header = column.csv_header or column.title
                names = (header + suffix for suffix in ("", " low", " high"))
                cells |= dict(zip(names, texts or [""] * 3, strict=True))
            return cells | ({"note": self.footnote} if self.footnote else {})

        return format_csv([build_record(row) for row in self.rows])

    def to_latex(self) -> str:
        """Return the table as a LaTeX `tabular` environment."""

        def format_line(cells: Sequence[str]) -> str:
            return " & ".join("{" + cell.translate(_LATEX_ESCAPES) + "}" for cell in cells) + r" \\"

        def format_cell(texts: list[str] | None) -> str:
            return "{} ({}, {})".format(*texts) if texts else ""

        lines = [
            rf"\begin{{tabular}}{{ll{'r' * len(self.columns)}}}",
            format_line(["System", "Teeth", *(column.title for column in self.columns)]),
            r"\hline",
            *(
                format_line([row.system, row.group, *map(format_cell, row.cells)])
                for row in self.rows
            ),
        ]
        if self.footnote:
            text = self.footnote.translate(_LATEX_ESCAPES)
            lines.append(
                rf"\multicolumn{{{2 + len(self.columns)}}}{{l}}{{\footnotesize {text}}} \\"
            )
        return "\n".join([*lines, r"\end{tabular}"]) + "\n"


_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
)
