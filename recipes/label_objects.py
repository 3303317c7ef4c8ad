"""Draw boxes with DETR on the sources in boxes.toml. They are model-labelled.

People have boxed only web photos. These add cameras, video stills and places with nobody in them.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import click
import numpy as np
import tomli
import torch
from PIL import Image
from safetensors.torch import load_file
from tqdm import tqdm
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from edgecap.runtime.files import staged
from edgecap.runtime.model.subjects import ANIMAL, LABELS, PERSON, SPECIES, VEHICLES
from edgecap.runtime.sampling import spread
from edgecap.towers.hub import model_file
from edgecap.training.hardware import autocast, current_device, frozen

DETECTOR = "facebook/detr-resnet-50"
SURE, UNSURE = 0.9, 0.55  # DETR's scores; what lies between them is taught neither way
FRAMES_A_VIDEO = 5

# The hub's weights are laid out for timm's ResNet, which needs torchvision.
_RENAMES = {
    r"conv_encoder\.model\.conv1": "model.embedder.embedder.convolution",
    r"conv_encoder\.model\.bn1": "model.embedder.embedder.normalization",
    r"conv_encoder\.model\.layer(\d)": lambda m: f"model.encoder.stages.{int(m[1]) - 1}.layers",
    r"\.conv(\d)": lambda m: f".layer.{int(m[1]) - 1}.convolution",
    r"\.bn(\d)": lambda m: f".layer.{int(m[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"out_proj": "o_proj",
    r"\.fc(\d)": r".mlp.fc\1",
}


class Detector:
    """DETR (Carion et al., arXiv 2005.12872)."""

    def __init__(self) -> None:
        settings = json.loads(model_file(DETECTOR, "config.json").read_bytes())
        self._names = {int(number): name for number, name in settings["id2label"].items()}
        trunk = ResNetConfig(out_features=["stage4"])
        net = DetrForObjectDetection(DetrConfig(backbone_config=trunk, num_labels=len(self._names)))
        weights = {}
        for name, tensor in load_file(model_file(DETECTOR, "model.safetensors")).items():
            for old, new in _RENAMES.items():
                name = re.sub(old, new, name)
            weights[name] = tensor
        net.load_state_dict({name: weights[name] for name in net.state_dict()})
        frozen(net.model.backbone)
        self._net = net.to(current_device()).eval()

    def find(self, picture: Image.Image, side: int) -> list[dict[str, Any]]:
        """Return the subjects in a picture, looked at with its longer side `side` pixels."""
        size = [round(length * side / max(picture.size)) for length in picture.size]
        pixels = np.asarray(picture.convert("RGB").resize(size), np.float32) / 255
        standard = (pixels - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
        output = self._net(
            torch.from_numpy(standard)[None].permute(0, 3, 1, 2).to(current_device())
        )
        scores, kinds = output.logits[0].float().softmax(dim=1)[:, :-1].max(dim=1)
        centres, sides = output.pred_boxes[0].float().split(2, dim=1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1)
        return [
            {"label": label, "box": [round(edge, 3) for edge in box], "unsure": score < SURE}
            for score, kind, box in zip(
                scores.tolist(), kinds.tolist(), boxes.tolist(), strict=True
            )
            if score >= UNSURE and (label := self._names[kind]) in LABELS
        ]


def stills(row: dict[str, Any], data: Path, folder: Path) -> Iterator[Path]:
    """Yield a row's middle picture, or some of its video's frames, which are saved in `folder`."""
    if "frames" in row:
        yield data / row["frames"][len(row["frames"]) // 2]
        return
    with av.open(str(data / row["video"])) as video:
        frames = list(video.decode(video=0))
    folder.mkdir(parents=True, exist_ok=True)
    for index in spread(len(frames), FRAMES_A_VIDEO):
        path = folder / f"{Path(row['video']).stem}-{index}.jpg"
        frames[index].to_image().save(path, quality=92)
        yield path


def label(
    detector: Detector, row: dict[str, Any], picture: Path, settings: dict[str, Any]
) -> list[dict[str, Any]] | None:
    """Return a picture's objects, or None if its animal was not found: it may be there still."""
    drawn = row.get("objects", [])  # by people, and of one kind only
    found = detector.find(Image.open(picture), settings["side"])
    objects = drawn + [o for o in found if not drawn or o["label"] not in SPECIES]
    if not settings.get("wild"):
        return objects
    objects = [o if o["label"] in (PERSON, *VEHICLES) else o | {"label": ANIMAL} for o in objects]
    return objects if any(o["label"] == ANIMAL and not o.get("unsure") for o in objects) else None


def label_source(
    detector: Detector, manifest: Path, source: str, settings: dict[str, Any], out: Path
) -> None:
    rows = [json.loads(line) for line in manifest.read_text(encoding="utf-8").splitlines()]
    rows = [row for row in rows if row["source"] == source]
    with staged(out) as draft, draft.open("w") as lines:
        for index in tqdm(spread(len(rows), settings.get("limit", len(rows))), source, delay=2):
            for picture in stills(rows[index], manifest.parent, out.with_suffix("")):
                if (objects := label(detector, rows[index], picture, settings)) is not None:
                    frames = [os.path.relpath(picture, out.parent)]
                    print(
                        json.dumps({"frames": frames, "objects": objects, "source": source}),
                        file=lines,
                    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=Path, required=True, help="The folder for each source's manifest.")
def main(data: Path, out: Path) -> None:
    detector = Detector()
    manifests = tomli.loads(Path(__file__).with_name("boxes.toml").read_text())
    with torch.no_grad(), autocast():
        for manifest, sources in manifests.items():
            for source, settings in sources.items():
                if not (path := out / f"{source}.jsonl").exists():
                    label_source(detector, data / f"{manifest}.jsonl", source, settings, path)


if __name__ == "__main__":
    main()
