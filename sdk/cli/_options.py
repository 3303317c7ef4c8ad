"""The options of every command that loads a model."""

import functools
from collections.abc import Callable
from typing import Any

import click

from edgecap.builtin import DEFAULT_MODEL
from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.runtime.model.pipeline import BEAM_WIDTH

_OPTIONS = [
    click.option(
        "--model", help=f"A built-in model or a bundle's folder; by default, {DEFAULT_MODEL}."
    ),
    click.option("--threads", type=int, help="Processor threads; by default, the board's."),
    click.option("--beam", default=BEAM_WIDTH, show_default=True, help="Beam width; 1 is greedy."),
    click.option("--frames", type=int, help="Frames to look at in each clip or event."),
    click.option("--engine", help="The inference engine: onnx, litert or one that you added."),
    click.option("--provider", help="An ONNX Runtime provider, or a LiteRT delegate's path."),
]


def _zones(context: object, option: object, values: tuple[str, ...]) -> dict[str, str]:
    zones = {}
    for name, equals, region in (value.rpartition("=") for value in values):
        if not (name and equals):
            raise EdgecapError("--zone needs a name, as in step=0.1,0.5,0.6,1")
        if name in zones:
            raise EdgecapError(f"zone {name!r} is given twice; draw one polygon, or use two names")
        zones[name] = region
    return zones


def region_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `zones` and `ignore`, as `Captioner.watch` and `timeline` take them."""
    zone = click.option(
        "--zone",
        "zones",
        metavar="NAME=X,Y,...",
        multiple=True,
        callback=_zones,
        help="A named region; entering it is an event. May be repeated.",
    )
    ignore = click.option(
        "--ignore",
        metavar="X,Y,...",
        multiple=True,
        help="A region to disregard, in fractions: two corners, or a polygon's. May be repeated.",
    )
    return zone(ignore(command))


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the model options to a command that loads the model itself."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def with_captioner(function: Callable[..., None]) -> Callable[..., None]:
    """Add the model options to a command, which receives the `Captioner` that they describe."""

    @functools.wraps(function)
    def load(model: str | None, **options: Any) -> None:
        settings = {
            name: options.pop(name) for name in ("threads", "beam", "frames", "engine", "provider")
        }
        function(Captioner(model, **settings), **options)

    return model_options(load)
