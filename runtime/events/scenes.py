"""When does one scene end and the next begin? Long files and live cameras share the answer."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgecap.runtime.caption import Blank
from edgecap.runtime.model.pipeline import Sight
from edgecap.runtime.model.spec import SceneDistances

INTERVAL = 0.25  # seconds between the frames that are looked at

# A change counts once it has lasted this many looks or, where frames are rarer, this long.
_HOLD_LOOKS = 3
HOLD_SECONDS = (_HOLD_LOOKS - 0.2) * INTERVAL

_RESTLESSNESS = 4.0  # usual steps that a moving scene may stray further than a still one
_STEPS, _RECENT_STEPS = 32, 8  # the looks over which the usual step is taken


@dataclass(frozen=True, eq=False)
class Look:
    """What one frame showed."""

    time: float  # seconds
    sight: Sight  # with zeros for the features of a blank picture
    blank: Blank | None = None


class SceneFinder:
    """Compares each look with the start of the current scene, and waits for a change to last.

    A still scene ends at a small change, such as someone entering; a restless one at a large one.
    """

    def __init__(self, distances: SceneDistances) -> None:
        self._distances = distances
        self.pending: list[Look] = []  # the latest looks, which differ from the current scene
        self._anchor: Look | None = None
        self._previous: Look | None = None
        self._steps: deque[float] = deque([0.0], _STEPS)

    def add(self, look: Look, altered: bool = True) -> bool:
        """Return whether `look` shows the current scene; if not, it joins `pending`.

        Light and weather move the features too, so they count only if the view was `altered`.
        """
        # The limit falls as soon as the view calms down, but someone entering does not raise it.
        steps = list(self._steps)
        usual_step = min(_median(steps), _median(steps[-_RECENT_STEPS:]))
        limit = min(self._distances.same + _RESTLESSNESS * usual_step, self._distances.other)
        if self._previous:
            self._steps.append(distance(self._previous, look))
        self._previous = look
        same = self._anchor is not None and not (altered and distance(self._anchor, look) >= limit)
        if same or (self.pending and self.pending[0].blank != look.blank):
            self.pending = []
        if not same:
            self.pending.append(look)
        return same

    def refresh(self, look: Look) -> None:
        """Take a look for the current scene as it is now lit."""
        self._anchor = self._anchor and look

    def confirm(self, now: float = math.inf) -> list[Look]:
        """Return a new scene's first looks if the change has lasted until `now`; else none."""
        looks = self.pending
        if not looks or (len(looks) < _HOLD_LOOKS and now - looks[0].time < HOLD_SECONDS):
            return []
        self._anchor, self.pending = average(self.settled(looks)), []
        self._steps = deque(list(self._steps)[-_HOLD_LOOKS:], _STEPS)
        return looks

    def settled(self, looks: Sequence[Look]) -> list[Look]:
        """Return the looks that resemble the last, leaving out a transition that led up to it."""
        *earlier, last = looks
        return [look for look in earlier if distance(look, last) < self._distances.other] + [last]


def average(looks: Sequence[Look]) -> Look:
    """Return one look that stands for several of one scene."""
    return replace(looks[0], sight=Sight(np.mean([look.sight.features for look in looks], axis=0)))


def distance(first: Look, second: Look) -> float:
    """Return 1 - cosine. Blank pictures are alike, and unlike all others."""
    if first.blank or second.blank:
        return float(first.blank != second.blank)
    a, b = first.sight.features, second.sight.features
    return 1 - float(a @ b) / (math.sqrt(float(a @ a) * float(b @ b)) or 1)


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
