"""A comparison's files, and what `wardround.compare` returns."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from wardround.analysis.comparison.paper import latex_text, paper_table
from wardround.analysis.comparison.tables import Analysis
from wardround.data.scenario import Scenario
from wardround.disk import write_text
from wardround.report.comparison_page import comparison_page
from wardround.report.verdicts import planned, verdicts
from wardround.runs.folder import File
from wardround.runs.results.tables import write_table
from wardround.study import Study
from wardround.text import figure

IN_LATEX = ["summary", "internal", "contrasts", "differences", "sites", "subgroups", "left_out"]
IN_LATEX += ["costs"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """A finished comparison."""

    folder: Path
    study: Study
    tables: dict[str, pd.DataFrame]
    """Each table that the folder has as a CSV file, by name."""
    verdicts: list[str]
    """What is better, worse, or cannot be told apart, in sentences."""

    @property
    def summary(self) -> pd.DataFrame:
        """Each method's results: `method, target, metric, mean, ci_low, ci_high, seeds`."""
        return self.tables["summary"]

    @property
    def contrasts(self) -> pd.DataFrame:
        """The test of each difference that the study has planned."""
        return self.tables["contrasts"]

    @property
    def differences(self) -> pd.DataFrame:
        """The paired test of each pair of methods."""
        return self.tables["differences"]

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
        return self.folder / File.REPORT

    def __repr__(self) -> str:
        return "\n".join([f"Comparison in {self.folder}", *self.verdicts])


def write_comparison(
    root: Path, name: str, study: Study, scenario: Scenario, analysis: Analysis
) -> Comparison:
    tables = {key: table.reset_index(drop=True) for key, table in analysis.tables.items()}
    for key, table in tables.items():
        if table.empty:  # It may be left from other methods or settings.
            for suffix in "csv", "tex":
                (root / f"{key}.{suffix}").unlink(missing_ok=True)
            continue
        write_table(root / f"{key}.csv", table)
        if key in IN_LATEX:
            write_text(root / f"{key}{'_long' * (key == 'summary')}.tex", _latex(table))
    paper = paper_table(study, scenario, tables)
    write_text(root / "summary.tex", paper.latex())
    write_text(root / "summary.md", paper.markdown())
    charted = {"stages": analysis.stages, "reliability": analysis.reliability}
    page = comparison_page(name, study, scenario, analysis.tables | charted)
    write_text(root / File.REPORT, page)
    where = "" if (site := study.split.hold_out) is None else f" at held-out site '{site}'"
    said = [
        f"{target}{where}, {heading}: {sentences[0]}"
        for target in tables["summary"]["target"].unique()
        for heading, sentences in verdicts(tables, target, study.outcome.metrics.leading)[:1]
    ]
    return Comparison(root, study, tables, planned(tables["contrasts"]) or said)


def _latex(table: pd.DataFrame) -> str:
    """Formats a table as a LaTeX `tabular` for the booktabs package."""
    cells = table.map(lambda x: figure(x) if isinstance(x, float) else latex_text(str(x)))
    align = "".join("r" if dtype.kind in "iuf" else "l" for dtype in table.dtypes)
    header = [str(name).replace("_", " ") for name in table]
    with pd.option_context("styler.render.max_elements", table.size + 1):
        return cells.to_latex(index=False, header=header, column_format=align)
