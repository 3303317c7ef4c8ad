"""Train an object head on a frozen trunk, so that the captioner's features stay as they are."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from tqdm import trange

from edgecap.errors import EdgecapError
from edgecap.runtime.model.subjects import labels_of
from edgecap.training.config import ObjectStage, RunConfig
from edgecap.training.data.maps import MapReader
from edgecap.training.data.media import readable
from edgecap.training.data.mixture import Mixture, Row
from edgecap.training.data.samples import Sample
from edgecap.training.data.views import Scene, View, camera_views, doubting_specks
from edgecap.training.fitting.loop import Task
from edgecap.training.fitting.object_losses import Boxes, object_losses
from edgecap.training.hardware import autocast, channels_last
from edgecap.training.networks.backbone import Backbone
from edgecap.training.networks.head import ObjectHead
from edgecap.training.scoring.calibration import average_precision, choose_cutoff, fit_curve
from edgecap.training.weights.checkpoint import load_checkpoint

_PICTURES_A_BATCH = 32  # outside the training steps
_DROPPED_CHANNELS = 0.2


class ObjectTask(Task):
    """Labels that the first head had and the data lacks are kept, by imitating that head."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self.stage = stage = config.objects
        self.data = _with_boxes(Mixture.read(stage.train or config.train, "train"))
        held_out = Mixture.read(stage.validation or config.validation, "validation")
        self.held_out = _with_boxes(held_out).samples()

        self.checkpoint = load_checkpoint(stage.init)
        backbone = self.checkpoint.any_backbone(stage.init)
        if stage.afresh:
            backbone.set_head(None)
        # Held in a tuple, this copy is neither trained nor saved with the task.
        self.first = (backbone.fastest(),)
        self.maps = MapReader(self.first[0], config.cache if stage.views else None)
        boxed = dict.fromkeys(
            label
            for s in self.data.samples()
            for o in s.objects or ()
            for label in labels_of(o.label)
        )
        old = list(backbone.cutoffs)
        self.labels = stage.net.labels or tuple(dict.fromkeys([*old, *boxed]))
        if unknown := [label for label in self.labels if label not in (*old, *boxed)]:
            raise EdgecapError(f"no training picture has a box for {unknown[0]!r}; leave it out")
        if not self.labels:
            raise EdgecapError("no training picture has a box")
        self.head = channels_last(_new_head(backbone, stage, self.labels))
        self.size = backbone.picture_size
        self.taught = torch.tensor([label in boxed for label in self.labels])
        self.kept = {new: old.index(k) for new, k in enumerate(self.labels) if k not in boxed}
        self.views = self._fixed_views(config.seed, stage.views) if stage.views else {}
        if self.views:  # a set of little weight may have drawn none
            parts = [(d, [s for s in own if s in self.views]) for d, own in self.data.parts]
            self.data = Mixture([(data, own) for data, own in parts if own])

    def forward(self, rows: Sequence[Row], rng: np.random.Generator) -> dict[str, Tensor]:
        if self.views:
            views = [(own := self.views[sample])[rng.integers(len(own))] for _, sample in rows]
        else:
            views = self._new_views(rows, rng)
        pictures, objects = zip(*views, strict=True)
        maps = self.maps(pictures)
        if self.views:  # they come round many times, and must not be learned by heart
            maps = [F.dropout2d(each, _DROPPED_CHANNELS) for each in maps]
        logits, reaches = self.head(maps)
        with autocast(False):
            boxes = Boxes.of(objects, self.labels)
            losses = object_losses(logits, reaches, boxes, self.taught)
        if self.kept and (first := self.first[0].head):
            with autocast():
                old_logits, old_reaches = (output.float() for output in first(maps))
            chances = old_logits[..., [*self.kept.values()]].sigmoid()
            kept = logits[..., [*self.kept]].float()
            cells = F.binary_cross_entropy_with_logits(kept, chances, reduction="sum")
            edges = chances.amax(dim=3, keepdim=True) * (reaches - old_reaches).abs()
            losses["kept"] = (cells + edges.sum() / 10) / len(rows)
        return losses

    def validate(self) -> dict[str, float]:
        """Calibrate each label on the pictures, as they are and as a camera might see them.

        The score is the mean average precision with which the labels are told to be there.
        """
        rng, peaks, truths = np.random.default_rng(0), [], []
        for start in range(0, len(self.held_out), _PICTURES_A_BATCH):
            batch = self.held_out[start : start + _PICTURES_A_BATCH]
            scenes = [Scene.read(sample, self.labels, self.size) for sample in batch]
            whole = [scene.part((0, 0, 1, 1), (self.size, self.size)) for scene in scenes]
            views = [(np.asarray(s.picture), doubting_specks(s.objects, self.size)) for s in whole]
            views += camera_views(scenes, self.size, self.stage.degraded, rng)
            pictures, objects = zip(*views, strict=True)
            peaks.append(self.head([m.float() for m in self.maps(pictures)])[0].amax(dim=(1, 2)))
            truths.append(torch.stack(Boxes.of(objects, self.labels).presence()))
        logits, (present, known) = (
            torch.cat(peaks).cpu().numpy(),
            torch.cat(truths, 1).cpu().numpy(),
        )
        precisions = {}
        for column, label in enumerate(self.labels):
            own, there = (table[known[:, column], column] for table in (logits, present))
            if self.taught[column] and there.any():
                slope, intercept = fit_curve(own, there)
                scores = 1 / (1 + np.exp(-slope * own - intercept))
                cutoff = choose_cutoff(scores, there, self.stage.precision, self.stage.false_alarms)
                self.head.slopes[column], self.head.intercepts[column] = slope, intercept
                self.head.cutoffs[column] = cutoff
                precisions[label] = average_precision(own, there)
        if not precisions:
            raise EdgecapError("no validation picture has a box for a label that is being taught")
        return {"score": float(np.mean([*precisions.values()])), **dict([*precisions.items()][:3])}

    def _new_views(self, rows: Sequence[Row], rng: np.random.Generator) -> list[View]:
        scenes = [Scene.read(sample, self.labels, self.size) for _, sample in rows]
        return camera_views(scenes, self.size, self.stage.degraded, rng)

    def _fixed_views(self, seed: int, count: int) -> dict[Sample, list[View]]:
        """Make the same views in every run, so that their maps are computed once."""
        rows, views = self.data.epoch(seed, 0, count), defaultdict(list)
        # One array, as thousands of small ones among the maps would fragment the heap.
        pictures = np.empty((count, self.size, self.size, 3), np.uint8)
        for start in trange(0, count, _PICTURES_A_BATCH, desc="views", delay=1, mininterval=1):
            batch = rows[start : start + _PICTURES_A_BATCH]
            made = self._new_views(batch, np.random.default_rng([seed, start]))
            for at, ((_, sample), (picture, objects)) in enumerate(zip(batch, made, strict=True)):
                pictures[start + at] = picture
                views[sample].append((pictures[start + at], objects))
            self.maps.prepare(list(pictures[start : start + len(batch)]))
        return dict(views)


def _with_boxes(mixture: Mixture) -> Mixture:
    """Keep the readable photographs that have `objects`, though it be an empty list."""

    def check(sample: Sample) -> None:
        try:
            Image.open(sample.files[0]).close()
        except (OSError, Image.DecompressionBombError) as error:
            raise EdgecapError(f"{sample.files[0]}: not a photograph that can be read") from error

    boxed = [s for s in mixture.samples() if s.objects is not None and len(s.files) == 1]
    usable = dict(readable(boxed, check, "pictures"))
    return mixture.only(lambda row: row[1] in usable)


def _new_head(backbone: Backbone, stage: ObjectStage, labels: tuple[str, ...]) -> ObjectHead:
    """Give the backbone a head for `labels`, which starts from all that its old one knew."""
    old, old_config = backbone.head, backbone.head.config if backbone.head else None
    backbone.set_head((old_config or stage.net).model_copy(update={"labels": labels}))
    assert backbone.head is not None
    if old and old_config:
        rows = {
            at: old_config.labels.index(k) for at, k in enumerate(labels) if k in old_config.labels
        }
        weights = backbone.head.state_dict()
        for name, tensor in old.state_dict().items():
            if name.startswith(("scores.", "slopes", "intercepts", "cutoffs")):
                weights[name][[*rows]] = tensor[[*rows.values()]]
            else:
                weights[name].copy_(tensor)
    return backbone.head
