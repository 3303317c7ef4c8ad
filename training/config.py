"""The settings of a training run. One TOML file can describe every mode."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from edgecap.builtin import DEFAULT_MODEL
from edgecap.errors import EdgecapError
from edgecap.runtime.files import cache_folder
from edgecap.training.networks.head import HeadConfig
from edgecap.training.networks.trunks import BackboneConfig
from edgecap.training.networks.univl import NetConfig
from edgecap.training.settings import DataSet as DataSet
from edgecap.training.settings import SettingsTable, Share, explain

PRESETS = Path(__file__).parent / "presets"

Mode = Literal["pretrain", "teacher", "student", "distill", "reward", "backbone", "objects"]


class Schedule(SettingsTable):
    """How long and how fast to train, with a linear warm-up and decay."""

    optimizer: Literal["adamw", "soap"] = "adamw"
    epochs: PositiveInt = 10
    steps_per_epoch: PositiveInt | None = None  # by default, one pass over the data
    batch_size: PositiveInt = 64  # over all processes
    learning_rate: PositiveFloat = 1e-3
    warmup: Share = 0.1
    weight_decay: NonNegativeFloat = 0.01
    mixed_precision: bool = True  # bf16, where the hardware has it


class Stage(SettingsTable):
    """What every mode needs."""

    train: tuple[DataSet, ...] = ()  # replaces the run's training data in this mode
    validation: tuple[DataSet, ...] = ()  # and this its validation data
    schedule: Schedule = Schedule()
    init: str | None = None  # weights to start from


class CaptionerStage(Stage):
    """A captioner and the features that it sees. With neither source, the data brings its own."""

    net: NetConfig = NetConfig()
    backbone: str | None = None  # a checkpoint or a built-in model
    image_teacher: str | None = None  # a SigLIP model, by Hugging Face name or folder
    sampled_frames: PositiveInt | None = None  # kept for each clip; by default, `net.frames`
    bert: str | None = None  # gives the vocabulary and text encoder; a Hugging Face name or folder
    new_words: PositiveInt | None = None  # add to `init` the words that the data uses this often
    pruning_rate: Annotated[float, Field(ge=0, lt=1)] = 0.0  # share of the vocabulary to delete
    label_smoothing: Share = 0.0
    feature_noise: NonNegativeFloat = 0.0  # as a share of each feature vector's deviation


class PretrainStage(CaptionerStage):
    """UniVL's pretraining on clips and the text that goes with them."""

    joint_only: bool = False  # UniVL's first stage
    masked: Share = 0.15  # of tokens, and of frames
    blanked: Share = 0.15  # share of samples whose text is hidden whole
    rivals: PositiveInt = 15  # wrong clips that the alignment loss tries for each text


class DistillSettings(SettingsTable):
    """How the teacher guides the student. Layers count from 1, or back from -1."""

    teacher: str | None = None  # by default, what the `teacher` mode wrote
    text_layer: int = -1
    video_layer: int = -1
    decoder_layer: int = -1
    temperature: PositiveFloat = 1.0
    caption: NonNegativeFloat = 1.0  # the weight of each loss
    text_states: NonNegativeFloat = 1.0
    text_attention: NonNegativeFloat = 1.0
    video_states: NonNegativeFloat = 1.0
    video_attention: NonNegativeFloat = 1.0
    decoder_output: NonNegativeFloat = 1.0


class RewardWeights(SettingsTable):
    """What a caption earns on a clip. The costs are for content words that no reference has."""

    cider: NonNegativeFloat = 1.0
    findable: NonNegativeFloat = 0.6
    guess: NonNegativeFloat = 0.02
    sex_or_age: NonNegativeFloat = 0.2  # the cost instead, for a word that tells either
    stray: NonNegativeFloat = 0.02  # and for one such as "cartoon", which no camera's picture is


class RewardStage(Stage, RewardWeights):
    """Fine-tuning on the captions with the best expected reward."""

    draws: PositiveInt = 150_000  # captions sampled from the student, to choose among
    landmarks: PositiveInt = 6000  # clips that the forecast compares each clip with
    sharpness: PositiveFloat = 1.0  # how fast a clip's say in a forecast fades with its distance
    # Plain labels are easy to match, so they earn less; and there a guess matters more.
    camera: RewardWeights = RewardWeights(cider=0.55, findable=0.35, guess=0.09, stray=2)
    plain: bool = False  # whether to leave colours and counts out of the captions
    sentences: Path | None = None  # more captions to choose among, one a line
    other_cues: Share = 0.25  # of made-up clips, which are given the objects of another
    variation: NonNegativeFloat = 0.9  # of made-up clips, as a share of how similar clips differ


class BackboneStage(Stage):
    """Distilling an image teacher into a backbone."""

    net: BackboneConfig = BackboneConfig()
    image_teacher: str = "google/siglip-base-patch16-224"
    guide: str | None = None  # a trained backbone whose last map is imitated on every crop
    sampled_frames: PositiveInt = 4
    stored_size: PositiveInt = 192  # pixels a side at which pictures are cached
    crop_size: PositiveInt = 128  # pixels a side at which crops are trained on
    guide_size: PositiveInt | None = None  # the same for the guide; by default, `crop_size`
    degraded: Share = 0.25  # share of crops damaged as cheap cameras damage them
    grey: Share = 0.0  # share of crops that lose their colour, besides the damaged ones
    blended: Share = 0.0  # share of crops mixed with another; only the guide labels those
    settling: NonNegativeInt = 0  # whole pictures that reset the batch norms after each epoch
    frozen_layers: NonNegativeInt = 0
    trunk_rate: PositiveFloat = 1.0  # the trunk's learning rate, as a share of the head's
    embedding: NonNegativeFloat = 1.0  # weight of imitating the image teacher
    words: NonNegativeFloat = 0.1  # weight of predicting a photograph's caption words


class ObjectStage(Stage):
    """An object head for the backbone of `init`, whose trunk stays as it is."""

    init: str = DEFAULT_MODEL
    afresh: bool = False  # whether to discard the head that it has
    net: HeadConfig = HeadConfig()  # by default, the labels are that head's and the data's
    degraded: Share = 0.55  # share of views damaged as cheap cameras damage them
    views: PositiveInt | None = None  # make only this many, and cache their maps: for a slow tower
    precision: Annotated[float, Field(ge=0.5, lt=1)] = 0.92  # that each label's cut-off aims for
    false_alarms: Share = 0.03  # the most that it allows, as a share of pictures without the label


class RunConfig(SettingsTable):
    """A whole config file. Relative paths start from the working directory."""

    out: Path  # each mode writes to a folder of its own name in here
    cache: Path = Field(default_factory=cache_folder)
    seed: NonNegativeInt = 0
    embedding_minutes: NonNegativeFloat | None = None  # time allowed for new SigLIP embeddings
    train: tuple[DataSet, ...] = ()
    validation: tuple[DataSet, ...] = ()
    backbone: BackboneStage = BackboneStage()
    objects: ObjectStage = ObjectStage()
    pretrain: PretrainStage = PretrainStage()
    teacher: CaptionerStage = CaptionerStage()
    student: CaptionerStage = CaptionerStage()
    distill: DistillSettings = DistillSettings()
    reward: RewardStage = RewardStage()

    def best(self, mode: Mode) -> Path:
        """Return where `mode` leaves its best checkpoint."""
        return self.out / mode / "best"


def read_config(name: str, overrides: Sequence[str] = ()) -> RunConfig:
    """Read a TOML file or a preset, then apply overrides such as "student.net.width=128"."""
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
    path = presets.get(name, Path(name))
    if not path.is_file():
        raise EdgecapError(f"no config {name!r}: give a TOML file, or one of {', '.join(presets)}")
    try:
        table = tomli.loads(path.read_text(encoding="utf-8-sig"))
        for override in overrides:
            _override(table, override)
        return RunConfig.model_validate(table)
    except ValidationError as error:
        raise EdgecapError(f"{name}: {explain(error)}") from error
    except (OSError, ValueError) as error:
        raise EdgecapError(f"{name}: {error}") from error


def _override(table: Any, override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals:
        raise EdgecapError(f"write the setting {override!r} as NAME=VALUE")
    try:
        value = tomli.loads(f"value = {text}")["value"]
    except tomli.TOMLDecodeError:
        value = text  # a path or a name, typed without quotes
    *parents, last = dotted.strip().split(".")
    try:
        for key in parents:
            table = table[int(key)] if isinstance(table, list) else table.setdefault(key, {})
        table[int(last) if isinstance(table, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise EdgecapError(f"there is no setting {dotted!r}") from error
