"""SigLIP's image tower (Zhai et al., arXiv 2303.15343), the source of features that know words."""

from torch import Tensor, nn

from edgecap.errors import EdgecapError


class ImageTeacher(nn.Module):
    """RGB pixels (batch, size, size, 3) from 0 to 255, to embeddings (batch, width)."""

    def __init__(self, name: str) -> None:
        from transformers import SiglipModel  # takes seconds, and cached runs never need it

        super().__init__()
        try:
            self.tower = SiglipModel.from_pretrained(name).vision_model
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise EdgecapError(f"cannot load the image teacher {name!r}: {cause}") from error
        self.picture_size: int = self.tower.config.image_size

    def forward(self, pixels: Tensor) -> Tensor:
        embeddings: Tensor = self.tower(pixels.permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
        return embeddings
