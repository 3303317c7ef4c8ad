"""The `edgecap` command. Each subcommand is the module of its name, imported when it is used."""

import importlib
import logging
import pkgutil
import signal
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from edgecap import __version__
from edgecap.cli._terminal import filtered_output
from edgecap.errors import EdgecapError

# The optional install that each subcommand needs.
_EXTRAS = {
    "adapt": "convert",
    "evaluate": "evaluate",
    "export": "convert",
    "profile": "evaluate",  # only to compare quality
    "serve": "serve",
    "train": "train",
}
# These have temporary files to remove when they are stopped, or their terminal closes.
_DRAFTING = ("adapt", "caption", "export", "profile", "train")


class _Commands(click.Group):
    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        with filtered_output(sys.argv[1:] if args is None else args):
            return super().main(args, *more, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name for name in names if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EdgecapError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            if (extra := _EXTRAS.get(ctx.invoked_subcommand or "")) is None:
                raise
            raise click.ClickException(
                f"{error.name} is not installed; reinstall edgecap with its [{extra}] extra"
            ) from error
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Caption video on small devices."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgecap").setLevel(logging.INFO)
    if (context := click.get_current_context()).invoked_subcommand in _DRAFTING:
        for stop in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(stop) == signal.SIG_DFL:  # nohup ignores the second
                signal.signal(stop, lambda number, _: sys.exit(128 + number))
                context.call_on_close(partial(signal.signal, stop, signal.SIG_DFL))
