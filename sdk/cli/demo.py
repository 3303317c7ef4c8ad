"""`edgecap demo`."""

import platform

import click

from edgecap.builtin import DEMO_CLIP, SIGLIP
from edgecap.captioner import Captioner
from edgecap.cli._options import with_captioner
from edgecap.errors import EdgecapError
from edgecap.runtime.caption import Caption
from edgecap.runtime.tables import aligned
from edgecap.runtime.timing import STAGES


@click.command("demo")
@click.option("--beside", metavar="MODEL", help="Compare with this model, such as siglip.")
@with_captioner
def command(captioner: Captioner, beside: str | None) -> None:
    """Caption the built-in clip and show each stage's latency."""
    events = list(captioner.timeline(DEMO_CLIP))
    if beside:
        _compare(captioner, beside, events)
        return
    for event in events:
        click.echo(f"{_span(event)}  {event.text}")
    captions = _each(captioner, events)
    click.echo(f"\nMean milliseconds a caption, on this {platform.machine()} machine")
    means = {s: sum(c.milliseconds[s] for c in captions) / len(captions) for s in STAGES}
    rows = [(name, f"{ms:.2f}") for name, ms in [*means.items(), ("total", sum(means.values()))]]
    click.echo("\n".join(aligned(rows, indent="  ")))


def _compare(captioner: Captioner, name: str, events: list[Caption]) -> None:
    try:
        other = Captioner(name, threads=captioner.model.threads)
    except EdgecapError as error:
        if name != SIGLIP:
            raise
        click.echo(f"Going without {name}: {error}", err=True)  # a demo needs no network
        return
    columns = [["", *map(_span, events)]]
    for each in (captioner, other):
        captions = _each(each, events)
        columns.append([each.model.name, *(c.text for c in captions)])
        columns.append(["", *(f"{sum(c.milliseconds.values()):4.0f} ms " for c in captions)])
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    click.echo("\n" + "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def _each(captioner: Captioner, events: list[Caption]) -> list[Caption]:
    """A timeline shares its work between events, so each is timed as a clip of its own."""
    return [captioner.caption(DEMO_CLIP, span=(event.start, event.end)) for event in events]


def _span(event: Caption) -> str:
    return f"{event.start:.0f}-{event.end:.0f} s"
