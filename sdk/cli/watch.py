"""`edgecap watch`."""

import logging
import signal
from contextlib import ExitStack, suppress
from typing import Any

import click

from edgecap.captioner import Captioner
from edgecap.cli._options import region_options, with_captioner
from edgecap.errors import EdgecapError
from edgecap.output import clock, fields, json_line, with_zones

_logger = logging.getLogger(__name__)


# Click would quote a second argument in its complaint, password and all.
@click.command("watch", context_settings={"allow_extra_args": True})
@click.argument("source")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
@click.option("--wait", is_flag=True, help="Keep trying a camera or broker that is not there yet.")
@click.option("--fps", type=float, help="The frame rate of a file without timestamps.")
@click.option(
    "--mqtt",
    metavar="URL",
    envvar="EDGECAP_MQTT",
    help="Publish to mqtt://USER:PASSWORD@HOST/NAME, for Home Assistant.",
)
@click.option("--name", "camera", help="The camera's name in JSON; by default, the source.")
@click.option("--detail", metavar="URL", help="The camera's large stream, for crops and pictures.")
@region_options
@with_captioner
def command(
    captioner: Captioner,
    source: str,
    style: str,
    wait: bool,
    fps: float | None,
    mqtt: str | None,
    **following: Any,
) -> None:
    """Caption a camera or stream whenever something happens, until Ctrl-C or SIGTERM.

    SOURCE is a camera's number or device, picamera2, a GStreamer pipeline, the URL of a stream or
    a snapshot, or a file to play at its own pace.
    """
    from edgecap.runtime.live.cameras import find_camera

    if click.get_current_context().args:
        raise EdgecapError("watch takes one source; put a GStreamer pipeline in quotes")
    name, _ = find_camera(source, fps)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        publisher = None
        if mqtt:
            from edgecap.service.mqtt import Publisher

            publisher = stack.enter_context(Publisher(mqtt, source.strip(), wait))

        def tell_broker(state: str) -> None:
            if publisher:
                publisher.set_available(state == "live")

        watch = stack.enter_context(
            captioner.watch(source, wait=wait, fps=fps, on_state=tell_broker, **following)
        )
        with suppress(KeyboardInterrupt):
            for caption in watch:
                text = f"{clock(caption.start)}  {with_zones(caption)}"
                click.echo(json_line(caption, name) if style == "json" else text)
                if publisher:
                    publisher.publish(fields(caption, name))
        status = watch.status
        _logger.info(
            "frames %d, skipped %d, dropped %d, examined %d, through the backbone %d,"
            " events superseded %d, reconnections %d, decoder %s",
            status.frames,
            status.skipped,
            status.dropped,
            status.examined,
            status.embedded,
            status.superseded,
            status.reconnections,
            status.decoder or "none",
        )
