"""Keeping the converters' libraries off the user's terminal."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path


@contextmanager
def quiet() -> Iterator[None]:
    """Discard all output. Some comes from C++ and heeds no setting, so the descriptors move too."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    disabled = logging.root.manager.disable
    try:
        with Path(os.devnull).open("wb") as null:
            for descriptor in saved:
                os.dup2(null.fileno(), descriptor)
        logging.disable(logging.WARNING)
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        logging.disable(disabled)
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
