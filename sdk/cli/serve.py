"""`edgecap serve`."""

from __future__ import annotations

import os
import re
import signal
import socket
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from edgecap.captioner import Captioner
from edgecap.cli._options import model_options
from edgecap.errors import EdgecapError, printable

if TYPE_CHECKING:
    from edgecap.service.config import CameraConfig


# Click would quote a stray argument in its complaint, password and all.
@click.command("serve", context_settings={"allow_extra_args": True})
@click.option("--config", "path", type=click.Path(path_type=Path), help="A TOML file of settings.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Others need a token.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.option(
    "--token", envvar="EDGECAP_TOKEN", show_envvar=True, help="The API key that clients must give."
)
@click.option(
    "--camera",
    "sources",
    metavar="SOURCE",
    multiple=True,
    help="A camera, as for `edgecap watch`. It may be repeated.",
)
@click.option("--history", type=click.Path(path_type=Path), help="A folder to keep events in.")
@model_options
def command(path: Path | None, sources: tuple[str, ...], **options: Any) -> None:
    """Watch cameras, with history, search, alerts, a page and an OpenAI-compatible endpoint.

    An option that is given here overrides the file's.
    """
    from edgecap.service.access import is_loopback
    from edgecap.service.app import create_app
    from edgecap.service.config import Config, read_config
    from edgecap.service.hub import Hub
    from edgecap.service.server import create_server
    from edgecap.service.thrift import economise

    context = click.get_current_context()
    if context.args:
        raise EdgecapError("serve takes no arguments; give --config FILE or --camera 'SOURCE'")
    config = read_config(path) if path else Config()
    written = {key: getattr(config, key) for key in ("host", "port", "token", "history")}
    for key, value in (written | dict(config.model)).items():
        if value is not None and context.get_parameter_source(key) is ParameterSource.DEFAULT:
            options[key] = value
    host, port, token, history = map(options.pop, written)
    config = replace(config, history=history, cameras=_with_sources(config.cameras, sources))
    token = (token or "").strip() or config.token
    if token is None and not is_loopback(host):
        raise EdgecapError(f"other machines could reach {host!r}: set EDGECAP_TOKEN or --token")
    if token and not re.fullmatch("[ -~]+", token):
        raise EdgecapError("an HTTP header cannot carry this token; use printable ASCII")
    # uvicorn stops on SIGTERM and then raises it again; this lets the cameras close after that.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _listen(host, port) as listener, Hub(economise(Captioner(**options)), config) as hub:
        server = create_server(create_app(hub, token=token))
        address = f"[{host}]" if ":" in host else host
        click.echo(f"Serving on http://{address}:{listener.getsockname()[1]}", err=True)
        server.run([listener])


def _with_sources(
    cameras: tuple[CameraConfig, ...], sources: tuple[str, ...]
) -> tuple[CameraConfig, ...]:
    """Add cameras that are named for their sources. One that cannot be a source is an error."""
    from edgecap.runtime.live.cameras import find_camera
    from edgecap.service.config import CameraConfig

    named = {camera.name: camera for camera in cameras}
    for source in filter(None, sources):
        shown = find_camera(source, None)[0]
        name = stem = printable(Path(shown).name if os.path.isfile(shown) else shown)  # noqa: PTH113
        number = 1
        while name in named:
            name = f"{stem} ({(number := number + 1)})"
        named[name] = CameraConfig(name, source)
    return tuple(named.values())


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise EdgecapError(f"{error.strerror}; choose another --host or --port") from error
    # Connections inherit this. Without it a reply's body waits 40 ms for its header's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
