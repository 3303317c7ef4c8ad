"""`edgecap demo`."""

import platform

import click

from edgecap.builtin import DEMO_CLIP, DEMO_SCENE_SECONDS, DEMO_SCENES
from edgecap.captioner import Captioner
from edgecap.cli._options import with_captioner
from edgecap.runtime.timing import STAGES


@click.command("demo")
@with_captioner
def command(captioner: Captioner) -> None:
    """Caption the built-in clip and show each stage's latency."""
    captioner.caption(DEMO_CLIP)  # the first call allocates buffers, so it is not a typical one
    starts = [scene * DEMO_SCENE_SECONDS for scene in range(len(DEMO_SCENES))]
    captions = [captioner.caption(DEMO_CLIP, span=(s, s + DEMO_SCENE_SECONDS)) for s in starts]
    for caption in captions:
        click.echo(f"{caption.start:.0f}-{caption.end:.0f} s  {caption.text}")

    click.echo(f"\nMean milliseconds a caption, on this {platform.machine()} machine")
    means = {s: sum(c.milliseconds[s] for c in captions) / len(captions) for s in STAGES}
    for name, value in [*means.items(), ("total", sum(means.values()))]:
        click.echo(f"  {name:<13}{value:7.2f}")
