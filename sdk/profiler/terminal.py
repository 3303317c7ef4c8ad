"""A report as plain text."""

from edgecap.profiler.report import Result, Section, build_report
from edgecap.runtime.tables import aligned


def to_text(result: Result) -> str:
    """Return the tables of any result, and then what they come to."""
    report = build_report(result)
    # The answer goes last, where a terminal leaves it in view.
    ending = [report.headline, *report.notes, *(f"Warning: {text}" for text in report.warnings)]
    tables = [_table(section) for section in reversed(report.sections) if section.rows]
    return "\n\n".join([*tables, "\n".join(ending)]) + "\n"


def _table(section: Section) -> str:
    rows = [section.header, *section.rows] if section.header else section.rows
    lines = aligned(rows, 1 if section.header else len(rows[0]), "  ")
    return "\n".join([section.title, *lines])
