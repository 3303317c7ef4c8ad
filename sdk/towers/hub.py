"""Files of published models, from Hugging Face or from a folder."""

import logging
import os
from pathlib import Path

# The hub's other protocol buffers gigabytes, which no board has. This is read on import.
os.environ.setdefault("HF_HUB_DISABLE_XET", "1")

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from edgecap.errors import EdgecapError

# Seconds. A wait of months, which people set to mean for ever, overflows the hub's HTTP library.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
# It would log each of its retries, where our error gives the cause once.
logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)


def model_file(model: str, file: str) -> Path:
    """Return a file of a folder, or of a model on the hub. One that is here costs no request."""
    if Path(model).is_dir():
        return Path(model, file)
    return cached_file(model, file) or download(model, file)


def cached_file(model: str, file: str, revision: str | None = None) -> Path | None:
    """Return a file that is already in Hugging Face's cache."""
    path = try_to_load_from_cache(model, file, revision=revision)
    return Path(path) if isinstance(path, str) else None


def download(model: str, file: str, revision: str | None = None, cache: Path | None = None) -> Path:
    """Download a file, with a progress bar, into Hugging Face's cache or another."""
    try:
        return Path(hf_hub_download(model, file, revision=revision, cache_dir=cache))
    except Exception as error:  # its HTTP library's errors, which vary with its version, get out
        cause = str(error.__cause__ or error).strip().splitlines() or [type(error).__name__]
        raise EdgecapError(f"cannot download {model} ({cause[0][:200]})") from error
