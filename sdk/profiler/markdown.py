"""A report as Markdown, to post in a forum or an issue."""

import re
from collections.abc import Sequence

from edgecap.profiler.report import Result, Section, build_report

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&@#$]")


def to_markdown(result: Result) -> str:
    """Return what a result comes to, and then its tables."""
    report = build_report(result)
    parts = [f"## edgecap profile: {_plain(report.headline)}"]
    parts.append("\n".join(f"- {_plain(note)}" for note in report.notes))
    parts += [f"> **Warning:** {_plain(text)}" for text in report.warnings]
    parts += [_table(section) for section in report.sections if section.rows]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(section: Section) -> str:
    header = section.header or [""] * len(section.rows[0])
    rule = "| --- |" + (" ---: |" if section.header else " --- |") * (len(header) - 1)
    rows = [_row(header), rule, *map(_row, section.rows)]
    return "\n".join([f"### {_plain(section.title)}", "", *rows])


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_plain, cells)) + " |"


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
