"""The base of every table of settings."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

CHECKPOINT_SETTINGS = "checkpoint.json"
Share = Annotated[float, Field(ge=0, le=1)]


class SettingsTable(BaseModel):
    """Frozen and strict about names, so that a misspelt setting is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DataSet(SettingsTable):
    """An annotation file, or a part of one."""

    path: Path
    media: Path | None = None  # where the footage is; by default, the file's own folder
    split: str | tuple[str, ...] = ()  # needed when the file holds several
    clips: Path | None = None  # keep only the clips that this file names, one a line
    sources: tuple[str, ...] = ()  # keep only the samples with one of these `source` values
    weight: PositiveFloat | None = None  # share of each batch; by default, the set's size
    prompt: str | None = None  # text input that marks the set's style; by default, the model's
    part: tuple[Share, Share] = (0, 1)  # keep the samples between these shares of the list
    limit: PositiveInt | None = None  # keep this many samples, evenly spread
    grey: bool = False  # show the footage without its colour, as cameras do at night
    degraded: bool = False  # show it dim, hazy, noisy, blocky or stamped, each sample in its way
    camera: bool = False  # in `reward`, judge this set by `reward.camera`
    teacher_labels: bool = False  # in `distill`, the teacher writes this set's captions


def explain(error: ValidationError) -> str:
    """Return one line naming each wrong setting."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
        for fault in error.errors()
    )
