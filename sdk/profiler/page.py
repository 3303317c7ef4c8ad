"""A report as one HTML file that needs no network."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template

from edgecap.profiler.report import Result, Section, build_report


def to_html(result: Result) -> str:
    """Return the page for any result."""
    report = build_report(result)
    template = files("edgecap").joinpath("assets/profiler/report.html").read_text(encoding="utf-8")
    page = Template(template).substitute(
        headline=escape(report.headline),
        notes=_each("p", report.notes),
        warnings=_each("p", report.warnings),
        sections="\n".join(_section(s) for s in report.sections if s.rows or s.charts),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()  # safe to save in any encoding


def _section(section: Section) -> str:
    parts = []
    if section.rows:
        head = f"<thead><tr>{_each('th', section.header)}</tr></thead>" if section.header else ""
        body = "".join(f"<tr>{_each('td', row)}</tr>" for row in section.rows)
        parts.append(f"<div><table>{head}<tbody>{body}</tbody></table></div>")
    parts += [
        f"<figure><figcaption>{escape(chart.title)}</figcaption>{chart.svg()}</figure>"
        for chart in section.charts
    ]
    return f"<section><h2>{escape(section.title)}</h2>{''.join(parts)}</section>"


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
