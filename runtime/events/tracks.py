"""Following objects from look to look."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgecap.runtime.arrays import Floats
from edgecap.runtime.events.boxes import (
    area,
    common,
    inside,
    likeness,
    moved,
    offset,
    overlap,
    patch,
    union,
)
from edgecap.runtime.events.ground import FILLED, SNUG, Ground
from edgecap.runtime.events.looking import BEYOND_DOUBT, Glimpse, Sign
from edgecap.runtime.events.motion import Background, Blob
from edgecap.runtime.events.regions import Regions
from edgecap.runtime.events.scenes import HOLD_SECONDS
from edgecap.runtime.events.votes import CLEAR, Ballot, distinct, stands_out
from edgecap.runtime.media.views import WHOLE, Box
from edgecap.runtime.model.objects import MAX_OBJECTS, Detection
from edgecap.runtime.model.subjects import ANIMAL, PERSON, family

_FAINT = 0.5  # a score

# Seconds without a sign, after which an object has gone.
_GONE_AT_EDGE, _GONE = HOLD_SECONDS, 1.2  # its place is bare; within the view it may reappear
_GONE_UNSEEN = 10.0  # something is there, but no longer looks like it
_UNPROVEN = 3.0  # since it was first seen, if the vote is still open

# Likeness to its last sighting: enough, and enough even where it seems to have gone.
_UNCHANGED, _IDENTICAL = 0.55, 0.9
_LEEWAY = 0.15  # of its own size, by which something must clear a zone to have left it


@dataclass(eq=False)
class Track:
    """One object, for as long as it is in view."""

    number: int
    box: Box
    first: float  # seconds: when it was first recognised
    sighted: float  # when it last was
    seen: float  # the same, or when it was last found unchanged
    anchor: Box  # where it was recognised
    looks: Floats  # that patch of the picture
    ballot: Ballot
    home: Box | None = None  # where the background holds it, as it was there from the start
    missing: float | None = None  # since when nothing has been in its place
    restless: bool = False  # it is missed at home, but something is still moving there
    spot: Box = WHOLE  # where it was last sighted, however faintly
    pace: tuple[float, float] = 0.0, 0.0  # fractions a second, between its last two sightings
    score: float = 0.0  # at its last sighting
    glimpse: Glimpse | None = None  # the crop that showed it best
    glimpsed: float = 0.0  # how well
    zones: tuple[str, ...] = ()
    next_zones: tuple[str, ...] = ()  # where the last look put it

    @property
    def sure(self) -> bool:
        return self.ballot.carried

    @property
    def label(self) -> str:
        return self.ballot.label

    @property
    def at_home(self) -> bool:
        """Whether it is where the background has it, and so shows only by going."""
        return self.home is not None and overlap(self.box, self.home) > SNUG

    def heading(self, time: float) -> Box:
        """Return where it would be by `time`, had it kept its pace since it was last sighted."""
        gone = time - self.sighted
        if gone > _GONE or self.seen > self.sighted:
            return self.box
        return moved(self.spot, self.pace[0] * gone, self.pace[1] * gone)

    @property
    def detection(self) -> Detection:
        box = common(self.box, WHOLE)
        return Detection(self.label, self.ballot.score, box, self.zones, self.number)


class Tracker:
    """One camera's objects. An arrival must stand out from the background, and be recognised."""

    def __init__(self, cutoffs: Mapping[str, float]) -> None:
        self.tracks: list[Track] = []
        self.left = -math.inf  # when the last to go was first missed
        self._cutoffs, self._numbers = cutoffs, itertools.count(1)

    @property
    def sure(self) -> list[Track]:
        return [track for track in self.tracks if track.sure]

    @property
    def voting(self) -> bool:
        """Whether something may have arrived."""
        return not all(track.sure for track in self.tracks)

    @property
    def present(self) -> list[Track]:
        """Those that are sure. One that is missed counts only as the last of its kind."""
        found = {(family(t.label), t.zones) for t in self.sure if t.missing is None}
        return [
            t for t in self.sure if t.missing is None or (family(t.label), t.zones) not in found
        ]

    def is_settled(self, time: float) -> bool:
        """Return whether the look at `time` left nothing for the next to decide."""
        return all(t.sure and t.seen == time and t.zones == t.next_zones for t in self.tracks)

    def disputes(self, found: Detection) -> bool:
        """Return whether something of another family is being followed in an object's place."""
        there = [track.ballot.kind for track in self.tracks if overlap(track.box, found.box) > 0.1]
        return bool(there) and family(found.label) not in there

    def begin(self, objects: Iterable[Detection], background: Background) -> None:
        """Start again, with the objects that a new scene already holds."""
        self.tracks = []
        for found in objects:
            track = self._new(found.box, background)
            track.home, track.score = found.box, found.score
            track.ballot.assume(found)
            track.zones = track.next_zones = found.zones

    def update(
        self, signs: Sequence[Sign], examined: Sequence[Box], ground: Ground, regions: Regions
    ) -> None:
        """Take one look's signs, best first, from the whole view and the crops in `examined`."""
        background = ground.background
        self.tracks = [track for track in self.tracks if not regions.hides(track.box)]
        for track in self.sure:  # looks were left out only while nothing changed
            if track.seen == background.last_time:
                track.seen = max(track.seen, background.time - HOLD_SECONDS)
        rivals = distinct(signs, ground)
        pairs = dict(self._match(list(rivals), ground))
        for track, sign in pairs.items():
            self._sighted(track, sign, rivals[sign], ground)
        free = [b for b in ground.blobs if all(inside(t.box, b.box) < 0.5 for t in pairs)]
        for track in self.tracks:
            if track not in pairs:
                if any(inside(track.box, crop) > 0.8 for crop in examined):
                    track.ballot.miss()
                self._unsighted(track, free, ground)
        for sign, others in rivals.items():
            if sign not in pairs.values() and self._arrives(sign, ground):
                self._sighted(self._new(sign.found.box, background), sign, others, ground)
        self._drop_twins()
        for track in self.tracks:
            _place(track, regions)
        self._expire(background.time, _GONE_UNSEEN)

    def conclude(self, last: float, now: float) -> None:
        """Let the look at `last` stand, as no other has come until `now`."""
        if now - last < HOLD_SECONDS:
            return
        for track in self.tracks:
            if track.sighted == last:
                track.ballot.close()
            track.zones = track.next_zones
        self.tracks = [track for track in self.tracks if track.sure or now - last < _GONE]
        self._expire(now, math.inf)

    def _new(self, box: Box, background: Background) -> Track:
        time, looks = background.time, patch(background.levels, box, 1).copy()
        ballot = Ballot(self._cutoffs)
        self.tracks.append(Track(next(self._numbers), box, time, time, time, box, looks, ballot))
        return self.tracks[-1]

    def _match(self, signs: Sequence[Sign], ground: Ground) -> Iterator[tuple[Track, Sign]]:
        fits = [
            (fit + sign.chance + track.sure / 2, number, track)
            for track in self.tracks
            for number, sign in enumerate(signs)
            if (fit := _fit(track, sign, ground)) > 0
        ]
        tracks, numbers = set(), set()
        for _, number, track in sorted(fits, key=lambda each: -each[0]):
            if track not in tracks and number not in numbers:
                tracks.add(track)
                numbers.add(number)
                yield track, signs[number]

    def _arrives(self, sign: Sign, ground: Ground) -> bool:
        found, (blob, _) = sign.found, ground.blob_at(sign.found.box)
        clear = found.score >= self._cutoffs[found.label]
        for track in self.tracks:
            # It may be a part of what is followed, unless it is plainly a rider or a parcel.
            part = inside(found.box, track.box) > 0.6 or (
                blob and overlap(blob.box, track.box) > 0.5
            )
            kinds = {family(track.label), family(found.label)}
            part = part or (len(kinds) == 1 and ground.stacks(found.box, track.box))
            other = clear and len(kinds) > 1 and kinds != {PERSON, ANIMAL}
            if part and track.missing is None and not other:
                return False
        return len(self.tracks) < MAX_OBJECTS and stands_out(sign, ground)

    def _sighted(self, track: Track, sign: Sign, rivals: Sequence[Sign], ground: Ground) -> None:
        background, box = ground.background, sign.found.box
        blob, fit = ground.blob_at(box)
        doubtful = sign.chance < CLEAR or not sign.whole
        if blob and doubtful and fit > 0.2 and inside(box, blob.box) > 0.6 and not track.at_home:
            box = blob.box  # the backbone has seen only a part of it
        if gone := background.time - track.sighted:
            x, y = offset(track.spot, box)
            track.pace = x / gone, y / gone
        if not track.sure or background.rest(union(track.box, box)) == 0:
            track.box = box  # at rest it keeps its box, which would jitter
        track.spot, track.sighted = track.box, background.time
        track.missing, track.score = None, sign.chance
        # A faint sign leads it on, but it may be of the thing that a hand has put down.
        if sign.chance > _FAINT or not track.sure:
            track.anchor, track.looks = track.box, patch(background.levels, track.box, 1).copy()
            track.seen = background.time
        elif _unchanged(track, ground):
            track.seen = background.time
        track.ballot.count(sign, rivals, ground)
        if sign.glimpse.box != WHOLE and sign.chance >= track.glimpsed:
            track.glimpse, track.glimpsed = sign.glimpse, sign.chance

    def _unsighted(self, track: Track, blobs: list[Blob], ground: Ground) -> None:
        background, time = ground.background, ground.background.time
        akin = (t for t in self.sure if t.sighted == time and t.label == track.label)
        if not track.at_home and any(ground.stacks(track.box, each.box) for each in akin):
            track.missing = time if track.missing is None else track.missing
        elif _unchanged(track, ground):
            track.missing = None
            if track.sure:
                track.seen, now = time, patch(background.levels, track.anchor, 1)
                track.looks += 0.1 * (now - track.looks)  # the light changes over the day
        elif track.at_home:  # its going leaves a mark too, but one that keeps still
            others = (each for each in self.sure if not each.at_home and each.seen == time)
            if any(inside(track.box, each.box) > 0.25 for each in others):
                track.seen, track.missing = time, None  # something is passing in front
            elif track.missing is None:
                track.missing = time
        elif near := [blob for blob in blobs if _could_be(track, blob, ground)]:
            blobs.remove(blob := max(near, key=lambda each: overlap(each.box, track.box)))
            track.box = moved(track.box, *offset(track.box, blob.box))
            track.missing = None
        elif ground.holds(track.box):
            track.missing = None
        elif track.missing is None:
            track.missing = time
        track.restless = track.at_home and background.rest(track.box) < _GONE

    def _drop_twins(self) -> None:
        """Of two tracks on one object, keep the older, in the place where it was last seen."""
        kept: list[Track] = []
        for track in sorted(self.tracks, key=lambda each: not each.sure):
            twin = next((each for each in kept if _are_one(each, track)), None)
            if twin is None:
                kept.append(track)
            elif twin.seen < track.seen:
                track.number, track.first = twin.number, twin.first
                track.ballot = twin.ballot if twin.sure else track.ballot
                kept[kept.index(twin)] = track
        self.tracks = kept

    def _expire(self, now: float, unseen: float) -> None:
        kept = []
        for track in self.tracks:
            x0, y0, x1, y1 = track.box
            leaving = not track.at_home and min(x0, y0, 1 - x1, 1 - y1) < 0.02
            patience = _GONE_AT_EDGE if leaving or not track.sure else _GONE
            gone = track.missing is not None and now - track.missing >= patience
            gone &= not track.restless or unseen == math.inf
            gone |= now - track.seen > unseen if track.sure else now - track.first > _UNPROVEN
            if not gone and not track.ballot.defeated:
                kept.append(track)
            elif track.sure:
                self.left = now if track.missing is None else track.missing
        self.tracks = kept


def occupied(tracks: Sequence[Track], blobs: Sequence[Blob]) -> list[Box]:
    """Return where objects stand, with the parts of them that their boxes leave out."""
    boxes = [track.box for track in tracks if not track.at_home]
    own = (blob.box for blob in blobs if any(overlap(blob.box, box) > SNUG for box in boxes))
    return [*own, *(track.box for track in tracks)]


def _unchanged(track: Track, ground: Ground) -> bool:
    background = ground.background
    same = likeness(patch(background.levels, track.anchor, 1), track.looks)
    if background.filled(track.anchor) < FILLED / 2:
        return track.at_home
    if not track.at_home:
        least = _IDENTICAL if background.is_plainer(track.anchor) else _UNCHANGED
        return same > max(least, background.bare(track.anchor))
    return same > (_IDENTICAL if ground.blob_at(track.anchor)[1] > SNUG else _UNCHANGED)


def _are_one(older: Track, newer: Track) -> bool:
    if family(older.label) != family(newer.label):
        return False
    # One was lost just as the other was found, near by.
    relay = newer.sure and older.missing is not None and older.sighted < newer.first + 0.3
    relay = relay and not older.at_home and math.hypot(*offset(older.box, newer.box)) < 0.3
    return relay or overlap(older.box, newer.box) > 0.6


def _fit(track: Track, sign: Sign, ground: Ground) -> float:
    """Return how well a sign continues a track; 0 if it cannot."""
    box, kinds = sign.found.box, {family(track.label), family(sign.found.label)}
    shared, way = overlap(track.box, box), math.hypot(*offset(track.box, box))
    if shared < SNUG and stands_out(sign, ground) and not _unchanged(track, ground):
        shared = max(shared, overlap(track.heading(ground.background.time), box))
    alike = 0.25 < area(box) / (area(track.box) or 1) < 4
    if not (shared or (alike and way < 0.4)):
        return 0
    if not track.at_home and not ground.stands_out(box) and sign.chance < _least(box, ground):
        return 0  # a faint sign in the background would keep it here for ever
    if len(kinds) > 1:  # one object may be taken for another kind, but a cyclist is two
        return shared / 2 * (shared > (0.3 if kinds == {PERSON, ANIMAL} else 0.6))
    if shared > 0.2 or max(inside(box, track.box), inside(track.box, box)) > 0.6:
        return 0.5 + shared
    # It may have gone far between two looks, but then it is no longer where it was.
    gone = alike and stands_out(sign, ground) and not _unchanged(track, ground)
    return 0.4 - way if gone else 0


def _least(box: Box, ground: Ground) -> float:
    """Return the score that a sign needs where nothing stands out."""
    return BEYOND_DOUBT if ground.background.filled(box) < FILLED / 3 else CLEAR


def _could_be(track: Track, blob: Blob, ground: Ground) -> bool:
    """Return whether a blob may be an object that has moved on unrecognised."""
    box, background = track.box, ground.background
    x, y = offset(box, blob.box)
    near = abs(x) < box[2] - box[0] and abs(y) < box[3] - box[1]
    alike = 0.3 < area(blob.box) / (area(box) or 1) < 3
    beyond = inside(blob.box, box) < 0.7  # or it has not moved on, and `holds` is the judge
    if not (near and alike and beyond and blob.rest == 0 and track.missing is None):
        return False
    solid = background.filled(blob.box) > 2 * FILLED and ground.stands_out(blob.box)
    return solid and (area(box) < 0.02 or background.bare(blob.box) < 0.6)


def _place(track: Track, regions: Regions) -> None:
    """Change a track's zones once two looks agree."""
    if not regions.zones:
        return
    box = common(track.box, WHOLE)
    zones = set(regions.zones_of(box))
    if not zones.issuperset(track.zones):  # someone on the line would be in and out by turns
        x, y = _LEEWAY * (box[2] - box[0]), _LEEWAY * (box[3] - box[1]) / 2
        nearby = (moved(box, *way) for way in ((x, 0), (-x, 0), (0, y), (0, -y)))
        held = {zone for each in nearby for zone in regions.zones_of(each)} & set(track.zones)
        zones = set(track.zones) if held - zones else zones
    now = tuple(name for name in regions.zones if name in zones)
    if now == track.next_zones or not track.sure:
        track.zones = now
    track.next_zones = now
