"""Train a student on captions and on a teacher's states, attention and output."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.model.vocabulary import Vocabulary
from edgecap.training.config import RunConfig
from edgecap.training.data.batches import feature_batch, pad_tokens, text_inputs, token_batch
from edgecap.training.data.features import load_features
from edgecap.training.data.mixture import Row
from edgecap.training.fitting.losses import (
    attention_loss,
    masked_mse,
    merge_logits,
    soft_cross_entropy,
)
from edgecap.training.hardware import current_device
from edgecap.training.tasks.caption import CaptionTask
from edgecap.training.tasks.drawing import draw_captions
from edgecap.training.weights.checkpoint import load_checkpoint
from edgecap.training.weights.pruning import id_map

_LABELS_A_SAMPLE = 2
_LABEL_TEMPERATURE = 0.5  # fluent, yet not always the one safest sentence


class DistillTask(CaptionTask):
    """The caption loss plus five from the teacher, on the rows whose features the teacher has."""

    def __init__(self, config: RunConfig) -> None:
        settings = config.distill
        if not (settings.teacher or config.best("teacher").is_dir()):
            raise EdgecapError("there is no teacher: run --mode teacher, or set distill.teacher")
        checkpoint = load_checkpoint(settings.teacher or config.best("teacher"))
        teacher = checkpoint.captioner().to(current_device())
        for name in ("frames", "max_words", "transcripts"):
            if getattr(teacher.config, name) != getattr(config.student.net, name):
                raise EdgecapError(f"the teacher and the student must have the same {name}")
        text_depth, video_depth, _, decoder_depth = teacher.config.depths
        self.text_layer = _layer_index("text_layer", settings.text_layer, text_depth)
        self.video_layer = _layer_index("video_layer", settings.video_layer, video_depth)
        self.decoder_layer = _layer_index("decoder_layer", settings.decoder_layer, decoder_depth)

        super().__init__(config, config.student)
        self.settings = settings
        self.teacher = checkpoint  # held in a checkpoint, it is neither trained nor saved
        # Text is cut into tokens once, with both models' words, so that their positions line up.
        ours, theirs = self.net.vocabulary, teacher.vocabulary
        self.joint = Vocabulary(list(dict.fromkeys(theirs.tokens + ours.tokens)))
        self.student_ids = id_map(self.joint, ours).to(current_device())
        self.teacher_ids = id_map(self.joint, theirs).to(current_device())

        # A narrower student is compared through learned projections, as in TinyBERT.
        widths = self.net.config.width, teacher.config.width
        adapter = nn.Identity if widths[0] == widths[1] else nn.Linear
        self.text_adapter, self.video_adapter = adapter(*widths), adapter(*widths)

        frames = config.teacher.sampled_frames or teacher.config.frames
        seen = load_features(
            self.data.samples(), checkpoint, frames, config.cache, config.embedding_minutes
        )
        self.teacher_features = {sample: each.features for sample, each in seen.items()}
        if not self.teacher_features:
            raise EdgecapError("the teacher has features for no clip; raise embedding_minutes")
        torch.manual_seed(config.seed)  # a resumed run must draw the same labels
        self.labels = self._write_labels()

    def needs_captions(self, row: Row) -> bool:
        return not row[0].teacher_labels

    def captions(self, rows: Sequence[Row], rng: np.random.Generator) -> list[str]:
        choices = [self.labels[row] if row[0].teacher_labels else row[1].captions for row in rows]
        return [captions[rng.integers(len(captions))] for captions in choices]

    def forward(self, rows: Sequence[Row], rng: np.random.Generator) -> dict[str, Tensor]:
        teacher, weights, length = (
            self.teacher.captioner(),
            self.settings,
            self.net.config.max_words,
        )
        text = pad_tokens(self.joint, self._texts(rows), length)
        cues, captions = self.paired(rows, self.captions(rows, rng))
        tokens = pad_tokens(self.joint, captions, length)
        own_text = token_batch(self.net, cues) if self.net.config.cues else self.student_ids[text]
        if teacher.config.cues:
            text = pad_tokens(self.joint, cues, length)
        moments = self._moments(rows, copy.deepcopy(rng))
        words, video, memory = self.net.encode(own_text, self.video(rows, rng))
        loss, logits = self.caption_loss(self.student_ids[tokens], memory)
        losses = {"caption": loss}

        if at := [place for place, row in enumerate(rows) if self._is_guided(row)]:
            real = tokens[:, 1:] != self.joint.pad
            with torch.no_grad():
                clips = [self.teacher_features[rows[i][1]] for i in at]
                features = feature_batch(
                    [c[(m * len(c)).astype(int)] for c, m in zip(clips, moments[at], strict=True)],
                    teacher.config.frames,
                )
                guide_words, guide_video, guide_memory = teacher.encode(
                    self.teacher_ids[text[at]], features
                )
                states = teacher.decode(
                    self.teacher_ids[tokens[at, :-1]], guide_memory, self.decoder_layer + 1
                )
                guide_logits = merge_logits(
                    teacher.logits(states[real[at]]),
                    self.student_ids[: len(teacher.vocabulary)],
                    len(self.net.vocabulary),
                    weights.temperature,
                )
            guided = torch.zeros_like(real)
            guided[at] = True
            video_states, video_layer = self.video_adapter(video.output[at]), self.video_layer
            if teacher.config.cues or not self.net.config.cues:  # or they read different words
                keep, layer = text[at] != self.joint.pad, self.text_layer
                losses["text_states"] = masked_mse(
                    self.text_adapter(words.output[at]), guide_words.states[layer], keep[..., None]
                )
                losses["text_attention"] = attention_loss(
                    words.scores[-1][at], guide_words.scores[layer], keep
                )
            losses |= {
                "video_states": masked_mse(video_states, guide_video.states[video_layer]),
                "video_attention": attention_loss(
                    video.scores[-1][at], guide_video.scores[video_layer]
                ),
                "decoder_output": soft_cross_entropy(
                    logits[guided[real]], guide_logits, weights.temperature
                ),
            }
        return {name: getattr(weights, name) * value for name, value in losses.items()}

    def _is_guided(self, row: Row) -> bool:
        """A caption that the teacher wrote already holds its guidance."""
        return not row[0].teacher_labels and row[1] in self.teacher_features

    def _texts(self, rows: Sequence[Row]) -> list[str]:
        """The prompt of a teacher-labelled set picks the teacher's style, not the student's."""
        config = self.net.config
        return [
            config.prompt if data.teacher_labels and not config.transcripts else text
            for (data, _), text in zip(rows, text_inputs(config, rows), strict=True)
        ]

    def _moments(self, rows: Sequence[Row], rng: np.random.Generator) -> Array:
        """Return where in its clip, from 0 to 1, each frame lies that `video` draws with `rng`.

        States are compared frame by frame, so the teacher must look at the same moments.
        """
        lengths = [len(self.features[sample]) for _, sample in rows]
        clocks = [(np.arange(length)[:, None] + 0.5) / length for length in lengths]
        return feature_batch(clocks, self.net.config.frames, rng)[:, :, 0].cpu().numpy()

    def _write_labels(self) -> dict[Row, list[str]]:
        """Have the teacher caption the sets that ask for it, dropping samples it cannot see."""
        self.data = self.data.only(
            lambda row: self.needs_captions(row) or row[1] in self.teacher_features
        )
        rows = [row for row in self.data.rows() if row[0].teacher_labels]
        labels = draw_captions(
            self.teacher.captioner(),
            text_inputs(self.net.config, rows),
            [self.teacher_features[sample] for _, sample in rows],
            _LABELS_A_SAMPLE,
            _LABEL_TEMPERATURE,
        )
        return dict(zip(rows, labels, strict=True))


def _layer_index(name: str, layer: int, depth: int) -> int:
    if not 1 <= abs(layer) <= depth:
        raise EdgecapError(f"distill.{name} is {layer}, but the teacher has {depth} such layers")
    return layer - 1 if layer > 0 else depth + layer
