"""A report as plain text."""

from edgecap.profiler.report import Result, Section, build_report


def to_text(result: Result) -> str:
    """Return the tables of a profile, a sweep or a comparison, and then what they come to."""
    report = build_report(result)
    # The answer goes last, where a terminal leaves it in view.
    ending = [report.headline, *report.notes, *(f"Warning: {text}" for text in report.warnings)]
    tables = [_table(section) for section in reversed(report.sections) if section.rows]
    return "\n\n".join([*tables, "\n".join(ending)]) + "\n"


def _table(section: Section) -> str:
    rows = [section.header, *section.rows] if section.header else section.rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [section.title]
    for name, *values in rows:
        pad = str.rjust if section.header else str.ljust
        cells = [name.ljust(widths[0]), *map(pad, values, widths[1:])]
        lines.append("  " + "  ".join(cells).rstrip())
    return "\n".join(lines)
