"""The settings of one adaptation. This module is light, so that `--help` is quick."""

from dataclasses import dataclass, field

from edgecap.builtin import DEFAULT_MODEL, StrPath
from edgecap.errors import EdgecapError

DEFAULT_TEACHER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
DEFAULT_PROMPT = "Give a short caption of under ten words."
DEFAULT_LABELS = 300
MAX_LABELS = 10_000


@dataclass(frozen=True)
class AdaptOptions:
    """How to label, what to train and where it will run."""

    labels: int | None = None  # in all; by default 300, or as many as an earlier run chose
    teacher: str = DEFAULT_TEACHER  # a Hugging Face name, a folder, or a model of `endpoint`
    prompt: str = DEFAULT_PROMPT
    endpoint: str | None = field(default=None, repr=False)  # the URL may hold a password
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 120.0  # seconds that the endpoint may take over one picture
    student: StrPath = DEFAULT_MODEL  # a built-in model or a checkpoint
    target: StrPath | None = None  # a board's name or JSON file; by default, this machine
    steps: int | None = None  # of fine-tuning; by default, in proportion to the labels

    def __post_init__(self) -> None:
        if self.labels is not None and not 1 <= self.labels <= MAX_LABELS:
            raise EdgecapError(f"labels must be from 1 to {MAX_LABELS:,}, not {self.labels}")
        if self.steps is not None and self.steps < 1:
            raise EdgecapError(f"steps must be at least 1, not {self.steps}")
        if not 0 < self.timeout <= 3600:
            raise EdgecapError(f"timeout must be from 0 to 3600 seconds, not {self.timeout}")
        if not self.prompt.strip():
            raise EdgecapError("the prompt is empty; say what the teacher should describe")
