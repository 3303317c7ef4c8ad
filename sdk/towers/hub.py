"""Files of published models, from Hugging Face or from a folder."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from edgecap.errors import EdgecapError


def model_file(model: str, file: str) -> Path:
    """Return a file of a folder, or of a model on the hub. One that is here costs no request."""
    if Path(model).is_dir():
        return Path(model, file)
    try:
        try:
            return Path(hf_hub_download(model, file, local_files_only=True))
        except FileNotFoundError:
            return Path(hf_hub_download(model, file))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise EdgecapError(f"cannot download {file} of {model} ({cause})") from error
