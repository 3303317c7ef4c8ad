"""What to export, and how far it may stray."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from edgecap.builtin import StrPath
from edgecap.errors import EdgecapError
from edgecap.targets import Target, detect, load_target
from edgecap.targets.catalogue import CPU, FORMATS, PRECISIONS, Format, Precision

# Relative error of any one graph's outputs.
MAX_ERRORS: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.02, "int8": 0.15}


@dataclass(frozen=True)
class ExportOptions:
    """Settings for `export`. The target decides the format and precision unless they are given."""

    target: StrPath | None = None  # a board's name or JSON file; by default, this machine
    format: Format | None = None
    precision: Precision | None = None
    float_activations: bool = False  # in int8, round only the backbone's weights
    calibration: Sequence[StrPath] = ()  # videos, photos, folders of them, or JSONL manifests
    labelled: StrPath | None = None  # a manifest with captions, on which CIDEr is compared
    max_error: float | None = None  # by default, the precision's entry in MAX_ERRORS
    max_cider_loss: float = 1.0
    overwrite: bool = False  # whether a bundle already at the destination may be replaced
    int8_activations: bool = False  # for MobileNet too, which then needs hundreds of pictures
    accelerator: bool = False  # a wholly integer backbone of standard operators, and its pictures

    def __post_init__(self) -> None:
        for name, choices in (("format", FORMATS), ("precision", PRECISIONS)):
            if (value := getattr(self, name)) not in (None, *choices):
                raise EdgecapError(f"{name} must be {' or '.join(choices)}, not {value!r}")
        for name in ("max_error", "max_cider_loss"):
            if (value := getattr(self, name)) is not None and not value >= 0:
                raise EdgecapError(f"{name} must be 0 or more, not {value!r}")
        if self.insists_on_integers and (
            self.float_activations or self.precision in ("fp16", "fp32")
        ):
            raise EdgecapError("int8 activations and accelerators need int8 throughout; choose one")
        if not isinstance(self.calibration, list | tuple):
            raise EdgecapError("calibration must be a list of files or folders")

    @property
    def insists_on_integers(self) -> bool:
        return self.int8_activations or self.accelerator

    def board(self) -> Target:
        """Return the target with the format and precision asked for, if it can be written here."""
        board = detect() if self.target is None else load_target(self.target)
        precision = "int8" if self.insists_on_integers else self.precision or board.precision
        # Neither of the integer forms that can be insisted on is for TensorRT.
        providers = (CPU,) if self.insists_on_integers else board.providers
        form = self.format or board.format
        if form == "tflite" and not find_spec("litert_torch"):
            raise EdgecapError(
                "TFLite needs litert-torch, which is not installed; in edgecap's clone, run "
                '`pip install uv`, then `uv pip install ".[convert]" litert-torch`'
            )
        return replace(board, format=form, precision=precision, providers=providers)
