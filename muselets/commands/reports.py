"""Writing a report and its figures into the folder of a run."""

from typing import TYPE_CHECKING

from muselets.commands.run import Run
from muselets.files import write_text

if TYPE_CHECKING:  # a run with report=false never loads that package
    from muselets.report.page import Report


def write_report(run: Run, report: "Report") -> None:
    for name, drawing in report.figures.items():
        write_text(run.path(f"figures/{name}.svg"), drawing.svg())
    write_text(run.path("report.html"), report.html)
