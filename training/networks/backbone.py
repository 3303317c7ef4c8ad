"""What a captioner sees pictures through: a trunk that we train, or another's frozen tower."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from edgecap.training.networks.head import HeadConfig, ObjectHead


class Backbone(nn.Module, ABC):
    """RGB pixels (batch, size, size, 3) from 0 to 255, to the outputs of a bundle's backbone."""

    slow = False  # whether it is worth the disk, or some coverage, to spare it a picture
    head: ObjectHead | None

    @property
    @abstractmethod
    def picture_size(self) -> int: ...

    @property
    def cutoffs(self) -> dict[str, float]:
        """The labels of the object head, if there is one, and the scores from which they count."""
        if not self.head:
            return {}
        return dict(zip(self.head.config.labels, self.head.cutoffs.tolist(), strict=True))

    @abstractmethod
    def set_head(self, config: HeadConfig | None) -> None:
        """Replace the object head with an untrained one, or with none."""

    @abstractmethod
    def fastest(self) -> "Backbone":
        """Return the same function for use under `autocast`, with nothing left to train."""

    @abstractmethod
    def identity(self) -> bytes:
        """Return bytes that change whenever the outputs would, to key their cache."""

    @abstractmethod
    def look(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the features (batch, width), and the three maps that an object head reads."""

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return `features` and, with an object head, `scores` and `boxes`."""
        features, maps = self.look(pixels)
        return {"features": features, **(self.head.outputs(maps) if self.head else {})}

    def _weight_bytes(self) -> bytes:
        return b"".join(tensor.cpu().numpy().tobytes() for tensor in self.state_dict().values())
