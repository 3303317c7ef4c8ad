"""Whether the pixels bear out what a backbone claims."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgecap.runtime.events.boxes import area, inside, overlap, union
from edgecap.runtime.events.motion import Background, Blob
from edgecap.runtime.media.views import Box

FILLED = 0.12  # of a box; the least foreground that stands out
SNUG = 0.3  # the overlap of a box with a blob that is the same thing


@dataclass(frozen=True)
class Ground:
    """What one look's pixels say about a box."""

    background: Background
    blobs: Sequence[Blob]

    def blob_at(self, box: Box) -> tuple[Blob | None, float]:
        """Return the blob that best fits a box, and their overlap."""
        blob = max(self.blobs, key=lambda each: overlap(each.box, box), default=None)
        return blob, overlap(blob.box, box) if blob else 0

    def stands_out(self, box: Box, plain: bool = False) -> bool:
        """Return whether something has come between the background and the camera.

        A lamp or a shower marks a whole area and leaves its edges, so the less a blob resembles
        the box, the more of the background must be gone from it. What is `plain` to the backbone
        needs less foreground, of which weather leaves little.
        """
        if self.background.filled(box) < (FILLED / 3 if plain else FILLED):
            return False
        _, fit = self.blob_at(box)
        bare = 0.45 if fit < 0.2 else 0.75 if fit < SNUG else 0.95 if area(box) < 0.02 else 0.85
        return self.background.bare(box) < bare

    def stacks(self, a: Box, b: Box) -> bool:
        """Return whether one box is above another in one blob, like the halves of someone near."""
        across = min(a[2], b[2]) - max(a[0], b[0])
        if across < 0.4 * min(a[2] - a[0], b[2] - b[0]):
            return False
        both = union(a, b)
        return any(inside(a, k.box) > 0.5 and overlap(k.box, both) > 0.4 for k in self.blobs)

    def joins(self, a: Box, b: Box) -> bool:
        """Return whether two boxes are in one blob."""
        return any(min(inside(a, k.box), inside(b, k.box)) > 0.4 for k in self.blobs)

    def holds(self, box: Box) -> bool:
        """Return whether something unrecognised is there, rather than the mark of its going.

        Such a mark is in the background, or is what a video's compression is slow to wipe out.
        """
        background = self.background
        solid = background.filled(box) > 2 * FILLED and background.bare(box) < 0.6
        return solid and self.blob_at(box)[1] > SNUG and not background.is_plainer(box)
