"""Train the tiny trunks and their object heads together, for a set time. It wants a GPU.

SigLIP sees each view clean, and both students learn its embedding, its patches and its objects
from a damaged copy. They start from the checkpoints in FOLDER, and are saved once a minute: to
carry on after a stop, give the `--out` folder as FOLDER.
"""

import os
import time
from pathlib import Path

import click
import tomli
import torch
from muon import Muon
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from trunk_views import Batch, Views

from edgecap.runtime.media.resizing import Resizer
from edgecap.training.config import DataSet, read_config
from edgecap.training.data.batches import pixel_batch
from edgecap.training.data.media import read_pictures
from edgecap.training.data.mixture import Mixture
from edgecap.training.data.samples import read_samples
from edgecap.training.fitting.losses import embedding_loss
from edgecap.training.fitting.object_losses import Boxes, object_losses
from edgecap.training.hardware import autocast, channels_last, current_device
from edgecap.training.networks.backbone import Backbone
from edgecap.training.weights.checkpoint import load_checkpoint, save_checkpoint

HERE = Path(__file__).parent
WARMUP = 0.03  # of the time
ADAM_RATE = 1.5e-3  # for all that Muon does not train
WEIGHTS = {"embedding": 1, "patches": 1.2, "boxes": 0.035, "objects": 0.025}
SECONDS_BETWEEN_SAVES = 60

Targets = tuple[Tensor, Tensor, Tensor]  # features; patches and object logits, channels first


class Student(nn.Module):
    """One model's backbone, with its optimisers."""

    def __init__(self, folder: Path, rate: float) -> None:
        super().__init__()
        self.checkpoint, self.rate = load_checkpoint(folder), rate
        self.backbone = backbone = self.checkpoint.trunk_backbone(folder)
        self.patches = nn.Conv2d(backbone.trunk.channels, backbone.config.feature_width, 1)
        channels_last(self).to(current_device())
        # Those without a bias have a batch norm. A depthwise layer's rows are too short to turn.
        layers = [m for m in self.modules() if isinstance(m, nn.Conv2d) and m.bias is None]
        layers = [m for m in layers if m.groups < m.in_channels]
        rest = [p for p in self.parameters() if all(p is not m.weight for m in layers)]
        self.muon = Muon(layers)
        self.adam = torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0.02, fused=True)

    def look(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        with autocast():
            features, maps = self.backbone.look(scaled(pixels, self.backbone.picture_size))
        return features.float(), maps

    def losses(self, pixels: Tensor, targets: Targets, boxes: Boxes) -> dict[str, Tensor]:
        (embeddings, patches, guide), (features, maps) = targets, self.look(pixels)
        with autocast():
            logits, reaches = self.backbone.head(maps)
            guessed = self.patches(maps[-1])
        patches = F.adaptive_avg_pool2d(patches, guessed.shape[2:])
        patches = patches - patches.mean(dim=0)  # what a position has in every picture says nothing
        half, every = len(boxes.sure), torch.ones(logits.shape[3], device=logits.device)
        return {
            "embedding": embedding_loss(features, embeddings),
            "patches": 1 - F.cosine_similarity(guessed.float(), patches).mean(),
            "boxes": sum(object_losses(logits[:half], reaches[:half], boxes, every).values()),
            "objects": imitation_loss(logits[half:].float().permute(0, 3, 1, 2), guide[half:]),
        }

    def learn(self, losses: dict[str, Tensor], share: float) -> None:
        self.zero_grad()
        sum(WEIGHTS[name] * loss for name, loss in losses.items()).backward()
        self.adam.param_groups[0]["lr"] = ADAM_RATE * share
        self.adam.step()
        self.muon.step(self.rate * share)


def imitation_loss(logits: Tensor, guide: Tensor) -> Tensor:
    """Teach each cell, and each picture's best cell, the chances that the guide's head gives."""
    chances = F.interpolate(guide.sigmoid(), logits.shape[2:], mode="bilinear")
    cells = F.binary_cross_entropy_with_logits(logits, chances, reduction="none")
    cells = cells * (logits.sigmoid() - chances).square()  # most cells are easy
    best, wanted = logits.amax(dim=(2, 3)), guide.amax(dim=(2, 3)).sigmoid()
    pictures = F.binary_cross_entropy_with_logits(best, wanted, reduction="sum")
    return (cells.sum() / 4 + pictures) / len(logits)


def scaled(pixels: Tensor, size: int) -> Tensor:
    """Resize (batch, side, side, 3), to floats."""
    planes = pixels.permute(0, 3, 1, 2).float()
    if planes.shape[2] != size:
        planes = F.interpolate(planes, size, mode="bilinear", antialias=True)
    return planes.permute(0, 2, 3, 1).contiguous()


@torch.no_grad()
def teach(teacher: Backbone, pixels: Tensor) -> Targets:
    with autocast():
        features, maps = teacher.look(pixels)
        return features, maps[1], teacher.head(maps)[0].float().permute(0, 3, 1, 2)


def as_seen(batch: Batch, size: int) -> tuple[Tensor, Tensor]:
    """Return the pictures for the teacher, and for the students."""
    clean, damaged, rows = (each.to(current_device(), non_blocking=True) for each in batch[:3])
    return clean, scaled(clean, size).index_copy_(0, rows, damaged.float())


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--teacher", "guide", default="siglip", help="A checkpoint on SigLIP, with a head.")
@click.option("--minutes", type=float, required=True)
@click.option("--batch-size", default=512, show_default=True)
@click.option("--workers", default=(os.cpu_count() or 1) * 3 // 4, help="Processes making views.")
@click.option("--out", type=Path, required=True, help="The folder for each model's checkpoint.")
def main(
    folder: Path, guide: str, minutes: float, batch_size: int, workers: int, out: Path
) -> None:
    torch.backends.cudnn.benchmark = True
    recipe = tomli.loads((HERE / "trunks.toml").read_text())
    teacher = load_checkpoint(guide).any_backbone(guide).fastest()
    students = {k: Student(folder / k / "checkpoint", rate) for k, rate in recipe["rates"].items()}
    sizes = sorted((each.backbone.picture_size for each in students.values()), reverse=True)
    views = Views(
        Mixture.read(read_config(str(HERE / "objects.toml")).objects.train, "train"),
        Mixture.read([DataSet(**each) for each in recipe["others"]], "train"),
        tuple(teacher.cutoffs),
        [teacher.picture_size, *sizes],
        batch_size,
    )
    batches = DataLoader(views, None, num_workers=workers, pin_memory=torch.cuda.is_available())
    resizer, held_out = Resizer(teacher.picture_size), read_samples(DataSet(**recipe["validation"]))
    stills = pixel_batch([read_pictures(sample, 1, resizer)[0] for sample in held_out[:batch_size]])
    wanted = teach(teacher, stills)[0]

    @torch.no_grad()
    def save(name: str, losses: dict[str, Tensor], progress: str) -> None:
        cosine = F.cosine_similarity(students[name].eval().look(stills)[0], wanted).mean()
        figures = ", ".join(f"{k} {v:.3f}" for k, v in {"cosine": cosine, **losses}.items())
        click.echo(f"{progress}, {name}: {figures}")
        save_checkpoint(students[name].checkpoint, out / name / "checkpoint", overwrite=True)

    began = saved = time.monotonic()
    for step, batch in enumerate(batches):
        now = time.monotonic()
        began = now if step <= 1 else began  # the first step only tries out kernels
        done = min(1, (now - began) / (60 * minutes))
        due = done == 1 or step == 0 or now - saved > SECONDS_BETWEEN_SAVES
        clean, pixels = as_seen(batch, sizes[0])
        boxes, targets = batch.boxes.to(current_device()), teach(teacher, clean)
        for name, student in students.items():
            losses = student.train().losses(pixels, targets, boxes)
            student.learn(losses, min(done / WARMUP, (1 - done) / (1 - WARMUP)))
            if due:
                save(name, losses, f"{done:.0%}, step {step}")
        saved = now if due else saved
        if done == 1:
            break


if __name__ == "__main__":
    main()
