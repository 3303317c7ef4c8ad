"""One look at a source: what has changed, where to run the backbone, and who is there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgecap.runtime.arrays import Array, Floats
from edgecap.runtime.caption import Blank
from edgecap.runtime.events.blank import Thumbnail
from edgecap.runtime.events.boxes import area, inside, offset, overlap, pooled, union
from edgecap.runtime.events.ground import Ground
from edgecap.runtime.events.looking import BEYOND_DOUBT, SMALL, Glimpse, Looker
from edgecap.runtime.events.motion import TILE, Background, Blob, Pattern, levels_of
from edgecap.runtime.events.regions import Regions, corners
from edgecap.runtime.events.scenes import Look
from edgecap.runtime.events.screens import Screens
from edgecap.runtime.events.tracks import Tracker, occupied
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.views import WHOLE, Box, View
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.pipeline import Pipeline, Sight
from edgecap.runtime.model.subjects import PERSON, family
from edgecap.runtime.timing import StageTimer

# Shares of the view that show something else than the background, followed objects aside.
_LOST = 0.55  # the camera has moved or the video has cut, and nothing can be followed
_MUCH, _SOME, _LITTLE = 0.3, 0.08, 0.03  # the scene may have changed; if it stays so; it has not

_CROPS = 2  # at each look, and one more while a vote is open
# A view that is never still gets this many a second, after a burst; a vote may borrow more.
_CROP_RATE, _CROP_CREDIT, _CROP_LOAN = 4.0, 24.0, 6.0
_ZOOMS = 2.0, 1.5, 2.8  # a crop's side over its subject's, in turn, so that votes are not all alike
SMALLEST = 0.02  # of the picture's longer side; a blob is taken for a subject at least so large
_STRIDE = 0.2  # of the picture; how far a subject that was missed is looked for
_TRIED = 1.0  # seconds at rest, after which a blob has had its crops
_WHOLE_EVERY = 1.0  # seconds between runs on the whole view, while crops are enough
_HOME = 20.0  # seconds that a view must last to be the one that the camera comes back to
_REFRESH = 10.0  # seconds after which even an unchanged picture is learnt from
_STEADY, _STEADY_SHOT = 2.0, 8.0  # seconds of keeping still, after moving; in an edited video

_MOVED_SHARE = 0.01  # of the tiles; a ticking clock changes fewer
_EXPOSURE_STEP = 0.08  # change of level between looks that means the camera is adjusting
_EXPOSURE_LOOKS = 8  # the most that are passed over while it does
_BLACK = 12  # grey levels; a picture darker than this is blank whatever can be made out in it

_PLAIN, _FILLING = (
    0.03,
    0.25,
)  # of the picture: a subject may show in the whole view; it needs no margin
_DOUBTED = 0.3  # a crop's score, below which the whole view was mistaken
_CHECKS = 3  # crops for a new scene's doubtful objects


@dataclass(frozen=True, eq=False)
class Moment:
    """A picture at its full size, and what was known when it was looked at."""

    view: View
    look: Look
    regions: Regions
    objects: tuple[Detection, ...] = ()
    quality: float = 0.0  # how well it shows them
    subject: Box | None = None  # the newest of them, if it is small and was seen in a crop
    close_up: Sight | None = None  # that crop


class Watcher:
    """Holds a source's background and objects, and spends the backbone where something moves."""

    def __init__(self, pipeline: Pipeline, regions: Regions) -> None:
        self.looker, self.tracker = Looker(pipeline, regions), Tracker(pipeline.spec.objects)
        self.steady = False  # the view is a fixed camera's, so objects are followed
        self.edited = False  # the source cuts often, so a still shot is not soon taken for that
        self.lost = False  # the last picture was not of the background's view
        self.altered = True  # it may be of another scene
        self.unaltered = False  # it is surely of this one
        self._regions, self._screens, self._resizer = regions, Screens(), Resizer(0)
        self._background: Background | None = None
        self._home: Pattern | None = None  # the last lasting view before this one
        self._whole: tuple[Floats, Look] | None = None  # the last run on the whole view
        self._blobs: list[Blob] = []
        self._blank: Blank | None = None  # the current scene's
        self._began = self._time = -math.inf  # the background; the last look
        self._adjusting = self._turn = 0
        self._credit = _CROP_CREDIT

    @property
    def busy(self) -> bool:
        """Whether the next look may matter even if its picture is the same."""
        time = self._background.time if self._background else 0
        boxes = self._boxes()
        loose = (
            b.rest < _TRIED or all(inside(b.box, box) < 0.5 for box in boxes) for b in self._blobs
        )
        unsure = self.lost or not self.steady or self._adjusting > 0
        return unsure or any(loose) or not self.tracker.is_settled(time)

    def differs(self, view: View) -> bool:
        """Return whether a picture is news. Any thread may ask."""
        return self._background is None or self._background.differs(levels_of(view, Resizer(0)))

    def look(self, view: View, time: float, timer: StageTimer) -> Look:
        """Bring the objects up to date, and return what the whole view shows."""
        levels, background, self._time = levels_of(view, self._resizer), self._background, time
        if background is None or self._whole is None or levels.shape != background.levels.shape:
            background = self._restart(levels, time)
            self._whole, self.lost, self.altered, self.unaltered = None, True, True, False
            return self._look_whole(view, background, timer)
        if not (self.busy or time - background.time > _REFRESH or background.differs(levels)):
            timer.lap("preprocess")
            return replace(self._whole[1], time=time)

        before = background.levels
        background.compare(levels, time)
        self._adjusting = self._adjusting + 1 if _only_exposure_differs(before, levels) else 0
        share = background.changed_share(occupied(self.tracker.tracks, self._blobs))
        if 0 < self._adjusting <= _EXPOSURE_LOOKS and share > _MUCH:
            return replace(self._whole[1], time=time)
        self.lost, self._blobs = share > _LOST, []
        following = self.steady and not self.lost
        if following:
            self._find_screens(before, background)
            self._blobs = background.separate()
        fresh = (not following or share > _SOME or self._wants_whole(background)) and _moved(
            self._whole[0], pooled(levels, TILE)
        )
        look = self._look_whole(view, background, timer) if fresh else self._whole[1]
        if following and self.looker.pipeline.spec.objects:
            self._follow(view, [Glimpse(WHOLE, look.sight)] * fresh, background, timer)
        self._judge(background, look)
        if following:
            background.learn(self._blobs, occupied(self.tracker.sure, self._blobs))
        timer.lap("preprocess")
        return replace(look, time=time)

    def moment(self, view: View, look: Look) -> Moment:
        """Return what is known at the latest look."""
        regions = self.looker.regions
        if not self.steady or self.lost:
            objects = look.sight.objects
            return Moment(view, look, regions, objects, sum(each.score for each in objects))
        tracks = self.tracker.present
        objects = tuple(sorted((t.detection for t in tracks), key=lambda each: -each.score))
        quality = sum(
            track.score * (0.6 if min(*track.box[:2], 1 - max(track.box[2:])) < 0.01 else 1)
            for track in tracks
            if track.sighted == look.time
        )
        lead = max(tracks, key=lambda t: (t.label == PERSON, t.first, area(t.box)), default=None)
        if lead is None or lead.glimpse is None or area(lead.box) > SMALL:
            return Moment(view, look, regions, objects, quality)
        return Moment(view, look, regions, objects, quality, lead.box, lead.glimpse.sight)

    def settle(self, view: View, looks: Sequence[Look], timer: StageTimer, steady: bool) -> None:
        """Take the latest picture for the background, and the objects in `looks` for its own."""
        assert self._background is not None
        background = self._restart(self._background.levels, self._time)
        self._blank, self.steady = looks[-1].blank, steady
        self.tracker.begin([], background)
        if steady:
            self.tracker.begin(self._already_there(view, looks, timer), background)

    @property
    def has_steadied(self) -> bool:
        """Whether a camera that had moved has now kept still for long enough."""
        wait = _STEADY_SHOT if self.edited else _STEADY
        return not (self.steady or self.lost) and self._time - self._began >= wait

    @property
    def holds_still(self) -> bool:
        """Whether the last two pictures were of one view."""
        return self._background is not None and self._background.last_step() < _MUCH

    @property
    def is_home(self) -> bool:
        """Whether this is the camera's usual view, come back."""
        home, now = self._home, self._background
        return bool(
            home and now and home.shape == now.pattern.shape and now.pattern.agreement(home) > 0.6
        )

    def _restart(self, levels: Floats, time: float) -> Background:
        lasted = self._home is None or time - self._began > _HOME  # longer than someone very near
        if self.steady and self._background and lasted and not self._blank:
            self._home = self._background.usual
        self._background = Background(levels, time, self._hidden(levels))
        self._began, self._blobs = time, []
        self.steady = self.lost = self.altered = False
        return self._background

    def _hidden(self, levels: Floats) -> Array:
        hidden = self.looker.regions.hidden(WHOLE, levels.shape[1], len(levels))
        for axis in 0, 1:  # a cell on the border is a blend of both sides
            grid = hidden.swapaxes(0, axis)
            grid[1:] |= grid[:-1].copy()
            grid[:-1] |= grid[1:].copy()
        return hidden

    def _boxes(self) -> list[Box]:
        return [track.box for track in self.tracker.tracks]

    def _find_screens(self, before: Floats, background: Background) -> None:
        self._screens.add(before, background.levels, background.time)
        ignore = (*self._regions.ignore, *map(corners, self._screens.boxes))
        if ignore != self.looker.regions.ignore:
            self.looker.regions = replace(self._regions, ignore=ignore)
            background.hidden = self._hidden(before)

    def _wants_whole(self, background: Background) -> bool:
        """Return whether crops alone will not do for this look."""
        assert self._whole is not None
        stale = self._time - self._whole[1].time >= _WHOLE_EVERY
        return (stale or self.altered or bool(self._blank)) or any(
            not track.sure
            or track.missing is not None
            or (area(track.box) > _PLAIN and background.rest(track.box) == 0)
            for track in self.tracker.tracks
        )

    def _crops(self, view: View, background: Background, plain: Sequence[Box]) -> list[Box]:
        """Return where to look: open votes, then what is new, then whoever was seen longest ago.

        What the whole view has shown to be `plain` needs no crop, unless it is being voted on.
        """
        tracks = sorted(self.tracker.tracks, key=lambda track: track.sighted)
        blobs = [blob.box for blob in self._blobs if blob.rest < _TRIED]
        known = [*plain, *(track.box for track in tracks if track.sure)]
        new = [b for b in blobs if all(inside(b, k) < 0.5 and overlap(b, k) < 0.4 for k in known)]

        def by_now(box: Box) -> Box:
            fits = (b for b in blobs if overlap(b, box) > 0.1 and area(b) < 3 * area(box))
            return union(box, next(fits, box))

        doubtful = [by_now(track.box) for track in tracks if not track.sure]
        # Whoever has just been missed may be the nearest thing that moves, however small.
        for missed in (t.box for t in tracks if t.sure and t.missing is not None and not t.at_home):
            ways = {b: math.hypot(*offset(missed, b)) for b in new if area(b) < 3 * area(missed)}
            doubtful += sorted((b for b in ways if ways[b] < _STRIDE), key=ways.__getitem__)[:1]
        stirring = [
            by_now(track.box)
            for track in tracks
            if track.sure
            and (background.rest(track.box) == 0 or track.seen < background.last_time)
            and all(overlap(track.box, box) < 0.2 for box in plain)
        ]
        self._turn += 1

        def crop_of(box: Box, turn: int) -> Box:
            zoom = _ZOOMS[turn % len(_ZOOMS)] if area(box) < _FILLING else 1.2
            return view.around(box, zoom, SMALLEST)

        crops: list[Box] = []
        for box in [*doubtful[:2], *new[:1], *stirring[:1], *new[1:], *stirring[1:]]:
            if len(crops) < _CROPS + bool(doubtful):
                crop = crop_of(box, self._turn)
                if not any(inside(box, c) > 0.95 and area(c) < 6 * area(crop) for c in crops):
                    crops.append(crop)
        if len(crops) == 1 and (doubtful or new):  # the same from another distance
            crops.append(crop_of([*doubtful, *new][0], self._turn + 1))
        earned = _CROP_RATE * (background.time - background.last_time)
        self._credit = min(self._credit + earned, _CROP_CREDIT)
        allowed = max(0, int(self._credit + _CROP_LOAN * bool(doubtful)))
        crops = list(dict.fromkeys(crops))[:allowed]
        self._credit -= len(crops)
        return crops

    def _follow(
        self, view: View, whole: list[Glimpse], background: Background, timer: StageTimer
    ) -> None:
        looker, signs = self.looker, self.looker.signs(whole)
        plain = [
            sign.found.box
            for sign in signs
            if sign.chance > BEYOND_DOUBT and not self.tracker.disputes(sign.found)
        ]
        crops = self._crops(view, background, plain)
        glimpses = (looker.look(looker.pixels(view, crop), crop, timer) for crop in crops)
        ground = Ground(background, self._blobs)
        self.tracker.update(looker.signs(glimpses, signs), crops, ground, looker.regions)
        boxes = self._boxes()
        for blob in self._blobs:
            tried = any(inside(blob.box, crop) > 0.9 for crop in crops)
            if tried and not any(overlap(blob.box, box) for box in boxes):
                background.in_vain(blob.box)

    def _judge(self, background: Background, look: Look) -> None:
        """Say whether the features may decide that the scene has changed."""
        share = background.changed_share(occupied(self.tracker.tracks, self._blobs), restless=False)
        largest = max(self._blobs, key=lambda blob: area(blob.box), default=None)
        stays = share > _SOME and largest is not None and largest.rest >= _TRIED
        blind = not self.looker.pipeline.spec.objects  # then features are all that there is
        visited = any(not track.at_home for track in self.tracker.sure)  # which moves the features
        self.altered = (
            self.lost
            or not self.steady
            or look.blank != self._blank
            or background.drift() > _LOST
            or (not visited and (stays or share > (_LITTLE if blind else _MUCH)))
        )
        self.unaltered = not self.altered and share < _LITTLE

    def _look_whole(self, view: View, background: Background, timer: StageTimer) -> Look:
        pixels = self.looker.pixels(view)
        thumbnail = Thumbnail(pixels)
        blank = thumbnail.blank()
        if blank and self._whole and not self._blank and thumbnail.cells.mean() > _BLACK:
            now, usual = background.pattern, background.usual
            faded = blank == "featureless" and now.contrast > 0.5 * usual.contrast
            if faded or now.agreement(usual) > 0.5:
                blank = None  # a plain view under a cloud, with nothing in the way
        if blank:
            sight = Sight(np.zeros(self.looker.pipeline.spec.feature_width, np.float32))
        else:
            sight = self.looker.look(pixels, WHOLE, timer).sight
        self._whole = pooled(background.levels, TILE), Look(self._time, sight, blank)
        return self._whole[1]

    def _already_there(
        self, view: View, looks: Sequence[Look], timer: StageTimer
    ) -> list[Detection]:
        """Return a new scene's objects. A mistake would stay, so small doubtful ones get a crop."""
        looker, objects = self.looker, _agreed(looks)
        hints = (sign.found for sign in looker.signs([Glimpse(WHOLE, looks[-1].sight)]))
        hinted = [
            each for each in hints if not any(overlap(each.box, o.box) > 0.1 for o in objects)
        ]
        doubtful = [o for o in (*objects, *hinted) if o.area < SMALL and o.score < BEYOND_DOUBT]
        for found in doubtful[:_CHECKS]:
            crop = view.around(found.box, _ZOOMS[0], SMALLEST)
            signs = looker.signs([looker.look(looker.pixels(view, crop), crop, timer)])
            sign = next((each for each in signs if _alike(found, each.found)), None)
            if found in objects and not (sign and sign.chance > _DOUBTED):
                objects.remove(found)
            elif found not in objects and sign and sign.chance > BEYOND_DOUBT:
                objects.append(sign.found)
        return objects


def _agreed(looks: Sequence[Look]) -> list[Detection]:
    """Return the objects that at least half of some looks show, where they were last."""
    agreed: list[Detection] = []
    for look in reversed(looks):
        later = agreed.copy()
        for found in look.sight.objects:
            votes = sum(any(_alike(found, o) for o in each.sight.objects) for each in looks)
            if 2 * votes >= len(looks) and not any(_alike(found, each) for each in later):
                agreed.append(found)
    return agreed


def _alike(a: Detection, b: Detection) -> bool:
    return family(a.label) == family(b.label) and overlap(a.box, b.box) > 0.1


def _moved(before: Floats, after: Floats) -> bool:
    tolerance = 0.03 + 0.1 * before.std()  # a dim scene's changes are small too
    return bool((np.abs(after - before) > tolerance).mean() > _MOVED_SHARE)


def _only_exposure_differs(before: Floats, after: Floats) -> bool:
    first, second = (np.exp(pooled(each, 2 * TILE)).ravel() for each in (before, after))
    if abs(math.log(second.mean() / first.mean())) < _EXPOSURE_STEP:
        return False
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second) > 0.95 * math.sqrt(float(first @ first) * float(second @ second))
