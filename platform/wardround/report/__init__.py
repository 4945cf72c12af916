"""report.html: one page that needs no script, font or network."""

from wardround.report.run_page import write_report

__all__ = ["write_report"]
