"""Scenes for events.py: real fixed cameras, and scenes composed from them and from photographs."""

import json
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np
from common import footage

from edgecap.runtime.events.boxes import area
from edgecap.runtime.files import staged
from edgecap.runtime.model.subjects import family

FPS = 4  # of composed scenes: every frame is looked at
# Photos whose largest subject comes out whole: those that are reported, and those for development.
_PHOTOS = {
    "person": ([], [40811, 40850, 40916, 40941, 41021, 41110, 41144, 41259]),
    "vehicle": ([40980, 41744, 42131], [40793, 41112, 41508]),
    "animal": (
        [42225, 42098, 41742, 40790, 41491, 41198, 41637, 42104],
        [41203, 41933, 41810, 40821, 40924, 41403, 41816, 41406],
    ),
}


@dataclass(frozen=True)
class Visit:
    """A subject, from when half of it is in view until none is."""

    kind: str  # person, vehicle or animal
    start: float  # seconds
    end: float
    scored: bool = True  # if not, it may be named but need not be


@dataclass(frozen=True)
class Scene:
    group: str
    video: Path
    visits: list[Visit] = field(default_factory=list)
    ignore: list[list[float]] = field(default_factory=list)
    counted: bool = True  # each visit is of one subject


def _people(*spans: tuple[float, float], scored: bool = True) -> list[Visit]:
    return [Visit("person", *span, scored) for span in spans]


# Model-labelled from contact sheets, to half a second. The drone's clip is no fixed camera, and
# one of the motorway's is under a second long. Hands count as people who need not be named.
REAL = {
    "043880.mp4": [Visit("vehicle", 1, 12), Visit("vehicle", 0, 12, False)],
    "043883.mp4": _people((5, 7.5), (10.5, 18), (21, 25), (27, 29), (31, 37.5), scored=False),
    "043884.mp4": [Visit("vehicle", *span) for span in ((5, 8.8), (15.3, 19), (25.8, 28))],
    "043885.mp4": _people((6.8, 20), (23.2, 45), (50.8, 70), (75.2, 87), (93, 120), (124.3, 136)),
    "043886.gif": _people((0, 3)),
    "043887.gif": _people((0, 3)),
    "043888.gif": [],
    "043889.gif": _people((0, 1.2), scored=False),
    "043890.gif": [Visit("vehicle", 0, 4), *_people((0, 4), scored=False)],
    "043891.gif": _people((0, 5)),
    "043892.gif": _people((0, 5)),
}
_TELEVISION = [0.62, 0.12, 0.92, 0.42]

Image = np.ndarray  # BGR, or BGRA for a subject
Effect = Callable[[Image, np.random.Generator], Callable[[float], Image]]
Sensor = Callable[[Image, np.random.Generator], Image]  # unlike an effect, it acts on subjects too


@dataclass(frozen=True)
class Material:
    """The views and subjects of one set of scenes. The two sets share none."""

    data: Path
    development: bool

    def view(self, name: str, height: int) -> Image:
        return cv2.resize(
            self._views()[name](), (height * 16 // 9, height), None, 0, 0, cv2.INTER_CUBIC
        )

    def _views(self) -> dict[str, Callable[[], Image]]:
        photo = lambda name: partial(cv2.imread, str(self.data / f"{name}.jpg"))  # noqa: E731
        if self.development:
            names = (
                "houses/051008",
                "houses/051587",
                "houses/051551",
                "houses/052750",
                "houses/052042",
            )
            return dict(
                zip(("room", "drive", "road", "garden", "yard"), map(photo, names), strict=True)
            )
        return {
            "room": partial(self._still, "043885.mp4", 1),
            "drive": photo("houses/052423"),
            "road": partial(self._still, "043884.mp4", 1),
            "garden": photo("houses/051655"),
            "yard": photo("houses/052846"),
        }

    def _still(self, name: str, time: float) -> Image:
        with av.open(self.data / "fixed-camera" / name) as container:
            container.seek(int(time * av.time_base))
            frames = container.decode(video=0)
            return next(f for f in frames if f.time >= time).to_ndarray(format="bgr24")

    @cache  # noqa: B019 - there is one for the whole run
    def subjects(self, kind: str) -> list[Image]:
        """Return cut-outs: people from a fixed camera, and the rest from validation photos."""
        if kind == "person" and not self.development:
            still = partial(self._still, "043885.mp4")
            return [_lifted(still(time), still(1)) for time in (12, 30, 58, 80, 99, 130)]
        rows = map(json.loads, (self.data / "objects-val.jsonl").read_text().splitlines())
        objects = {row["frames"][0]: row["objects"] for row in rows}
        cut_outs = []
        for number in _PHOTOS[kind][self.development]:
            name = f"coco/{number:06}.jpg"
            boxes = (each["box"] for each in objects[name] if family(each["label"]) == kind)
            cut_outs.append(_cut_out(cv2.imread(str(self.data / name)), max(boxes, key=area)))
        return cut_outs


def _cut_out(photo: Image, box: list[float]) -> Image:
    photo = cv2.resize(photo, None, fx=(scale := 320 / max(photo.shape)), fy=scale)
    x0, y0, x1, y1 = np.multiply(box, photo.shape[1::-1] * 2).round().astype(int)
    mask = np.zeros(photo.shape[:2], np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(photo, mask, (x0, y0, x1 - x0, y1 - y0), None, None, 2, cv2.GC_INIT_WITH_RECT)
    mask = (mask & 1)[y0:y1, x0:x1] * np.uint8(255)
    if mask.mean() < 90:  # most of it was taken for the ground
        cv2.ellipse(mask, ((mask.shape[1] / 2, len(mask) / 2), mask.shape[::-1], 0), 255, -1)
    return np.dstack([photo[y0:y1, x0:x1], cv2.blur(mask, (2, 2))])


def _lifted(frame: Image, empty: Image) -> Image:
    """Return whoever stands before the table. The exposure changes as they come."""
    expected = np.empty(frame.shape)
    for channel in range(3):
        before, after = empty[::4, :330:4, channel].ravel(), frame[::4, :330:4, channel].ravel()
        expected[..., channel] = np.polyval(np.polyfit(before, after, 3), empty[..., channel])
    mask = (np.abs(frame - expected).max(axis=2) > 35).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((5, 5)))
    outline = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, 1)[0], key=cv2.contourArea)
    mask = cv2.drawContours(0 * mask, [outline], 0, 255, -1)
    x, y, width, height = cv2.boundingRect(outline)
    return np.dstack([frame, cv2.blur(mask, (3, 3))])[y : y + height, x : x + width]


def _field(random: np.random.Generator, shape: tuple[int, ...], across: int) -> Image:
    """Return smooth noise with about `across` bumps from side to side."""
    bumps = random.standard_normal((max(2, across * shape[0] // shape[1]), across), np.float32)
    return cv2.resize(bumps, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def _lit(view: Image, gain: Image) -> Image:
    return cv2.multiply(view, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


def calm(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    return lambda time: view.copy()


def wind(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    """Whatever is green sways by up to 2% of the view, in gusts, and the camera trembles."""
    blue, green, _ = cv2.split(view.astype(np.float32))
    leaves = cv2.blur((green > 1.15 * blue).astype(np.float32), (15, 15)) * view.shape[1] / 130
    ways = [leaves * _field(random, view.shape, 24) for _ in range(4)]
    y, x = np.indices(view.shape[:2], np.float32)

    def draw(time: float) -> Image:
        gust, phase = 0.6 + 0.4 * math.sin(time / 3), 4.1 * time
        a, b, shake = gust * math.sin(phase), gust * math.cos(0.7 * phase), random.normal(0, 0.4)
        maps = x + a * ways[0] + b * ways[1] + shake, y + a * ways[2] + b * ways[3]
        return cv2.remap(view, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    return draw


def rain(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    """Showers of bright streaks, which start and stop."""

    def draw(time: float) -> Image:
        wet, (height, width) = view.copy(), view.shape[:2]
        for x, y, length in random.random((400 * (time % 40 > 10), 3)) * (
            width,
            height,
            height / 8,
        ):
            cv2.line(wet, (int(x), int(y)), (int(x + length / 5), int(y + length)), (220,) * 3)
        return cv2.addWeighted(view, 0.5, wet, 0.5, 0)

    return draw


def clouds(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    """Shadows that take away over half of the light, and cross the view in eight seconds."""
    height, width = view.shape[:2]
    sky = 0.72 + 0.28 * np.tanh(3 * _field(random, (height, 9 * width), 24))
    return lambda time: _lit(view, sky[:, (x := int(time % 64 * width / 8)) : x + width])


def headlights(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    """Night, with a beam that sweeps across every twelve seconds."""
    y, x = np.indices(view.shape[:2], np.float32) / view.shape[1]

    def draw(time: float) -> Image:
        away = ((x - (time % 12 - 4) / 3) / 0.2) ** 2 + (
            (y - 0.3 - 0.1 * math.sin(time / 9)) / 0.1
        ) ** 2
        return _lit(view, 0.2 + 1.5 * np.exp(-np.minimum(away**2, 30)))

    return draw


def infrared(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    """A switch every fifteen seconds to grey, with pale leaves and dark corners."""
    y, x = np.indices(view.shape[:2], np.float32) / view.shape[1]
    grey = cv2.transform(view, np.float32([[-0.5, 0.9, 0.6]] * 3))
    night = _lit(grey, 1.1 - 2.2 * ((x - 0.5) ** 2 + (y - 0.3) ** 2))
    return lambda time: (night if time % 30 > 15 else view).copy()


def noise(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    """A dim view under heavy sensor noise, with a ticking clock."""
    grains = random.normal(0, 9, (7, *view.shape)).astype(np.int16)

    def draw(time: float) -> Image:
        frame = cv2.add(view // 3, grains[random.integers(7)], dtype=cv2.CV_8U)
        clock = f"03:{int(time // 60) % 60:02}:{int(time) % 60:02}"
        return cv2.putText(frame, clock, (12, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 2)

    return draw


def insects(view: Image, random: np.random.Generator) -> Callable[[float], Image]:
    """An infrared view, past whose lamp moths fly: bright, blurred, and seldom twice in a place."""
    night = night_camera(view, random)

    def draw(time: float) -> Image:
        glare = np.zeros(night.shape[:2], np.uint8)
        for x, y, size, turn in random.random((random.poisson(1.5 * (time % 20 > 8)), 4)):
            middle, length = (x * glare.shape[1], y * len(glare)), (0.02 + 0.2 * size) * len(glare)
            cv2.ellipse(glare, (middle, (length, length / 3), 180 * turn), 150, -1)
        return cv2.add(night, cv2.merge([cv2.blur(glare, (7, 7))] * 3))

    return draw


def night_camera(frame: Image, random: np.random.Generator) -> Image:
    """What an infrared camera makes of a frame: grey, soft, grainy, and lit only in the middle."""
    grey = cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (0, 0), 0.8)
    y, x = np.ogrid[: len(grey), : grey.shape[1]]
    lamp = 0.8 * np.exp(
        -(((x / grey.shape[1] - 0.5) / 0.45) ** 2) - (y / len(grey) - 0.8) ** 2 / 0.3
    )
    grain = 5 * random.standard_normal(grey.shape, np.float32)
    return cv2.cvtColor((grey * lamp + grain).clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)


def dusk_camera(frame: Image, random: np.random.Generator) -> Image:
    """A fifth of the light, in colour, with grain."""
    grain = 3 * random.standard_normal(frame.shape[:2], np.float32)[..., None]
    return (frame * np.float32(0.2) + grain).clip(0, 255).astype(np.uint8)


def television(
    view: Image, random: np.random.Generator, programme: list[Path]
) -> Callable[[float], Image]:
    x0, y0, x1, y1 = np.multiply(_TELEVISION, view.shape[1::-1] * 2).round().astype(int)

    def shown(path: Path) -> Iterator[Image]:
        with av.open(path) as container:
            step = round(container.streams.video[0].average_rate / FPS)
            for frame in islice(container.decode(video=0), 0, 16 * step, step):
                yield frame.to_ndarray(width=int(x1 - x0), height=int(y1 - y0), format="bgr24")

    frames = cycle(chain.from_iterable(map(shown, programme)))

    def draw(time: float) -> Image:
        frame = cv2.rectangle(view.copy(), (x0 - 4, y0 - 4), (x1 + 4, y1 + 4), (20,) * 3, -1)
        frame[y0:y1, x0:x1] = next(frames)
        return frame

    return draw


def _paste(frame: Image, subject: Image, x: float, y: float) -> None:
    """Stand a subject at fractions of the room that the frame leaves for it, or off its sides."""
    height, width = subject.shape[:2]
    left, top = round(x * (frame.shape[1] - width)), round(y * (len(frame) - height))
    subject, left = subject[:, max(0, -left) : max(0, frame.shape[1] - left)], max(0, left)
    ground, alpha = frame[top : top + height, left:][:, : subject.shape[1]], subject[..., 3:] / 255
    ground[:] = subject[..., :3] * alpha + ground * (1 - alpha)


def _compose(
    path: Path,
    draw: Callable[[float], Image],
    seconds: float,
    casts: dict[Visit, Image],
    random: np.random.Generator,
    sensor: Sensor | None,
    crossing: bool,
) -> None:
    """Write a scene. Subjects are `crossing` it, or appear, walk for three seconds and stand."""
    starts = {visit: random.uniform((0.1, 0.6), (0.5, 0.95)) for visit in casts}
    with staged(path) as draft, av.open(draft, "w") as container:
        stream = container.add_stream(
            "libx264", FPS, {"preset": "ultrafast", "crf": "25", "g": "8"}
        )
        for number in range(round(seconds * FPS)):
            frame = draw(time := number / FPS)
            for visit, subject in casts.items():
                (x, y), width = starts[visit], subject.shape[1]
                if crossing:
                    share = (time - visit.start) / (visit.end - visit.start)
                    left = share * (frame.shape[1] + width / 2) - width / 2
                    _paste(frame, subject, left / (frame.shape[1] - width), y)
                elif visit.start <= time < visit.end:
                    pace = min(0.13, 0.9 * len(subject) / frame.shape[1])
                    _paste(frame, subject, x + pace * min(time - visit.start, 3), y)
            frame = sensor(frame, random) if sensor else frame
            if not number:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(stream.encode())


def scenes(data: Path, work: Path, development: bool, minutes: float) -> Iterator[Scene]:
    """Yield every scene, making those that are not yet in `work`. Empty views last `minutes`."""
    material = Material(data, development)
    folder = work / ("development" if development else "reported")

    def scene(
        group: str,
        effect: Effect,
        view: str,
        height: int,
        labels: list[str],
        tall: float = 0,
        stay: float = 3,
        sensor: Sensor | None = None,
        *,
        lead: float = 3.1,
        gap: float = 3,
        crossing: bool = False,
    ) -> Scene:
        """Each of `labels` visits in turn, from `lead` seconds. A person is `tall` pixels high."""
        visits = [Visit(k, t := lead + n * (stay + gap), t + stay) for n, k in enumerate(labels)]
        seconds = visits[-1].end + 3 if visits else math.ceil(60 * minutes / (2 * len(empty)))
        name = f"{group}-{getattr(effect, 'func', effect).__name__}-{view}-{seconds:.0f}"
        path = folder / f"{name.lower().replace(' ', '-').replace(',', '')}.mp4"
        if not path.exists():
            random, casts = np.random.default_rng(zlib.crc32(name.encode())), {}
            first = random.integers(8)
            for number, (visit, label) in enumerate(zip(visits, labels, strict=True)):
                subjects = material.subjects(label)
                subject = subjects[(labels[:number].count(label) + first) % len(subjects)]
                scale = (
                    tall * {"person": 1, "vehicle": 1.8}.get(label, 0.8) / max(subject.shape[:2])
                )
                casts[visit] = cv2.resize(subject, None, None, scale, scale, cv2.INTER_AREA)
            draw = effect(material.view(view, height), random)
            _compose(path, draw, seconds, casts, random, sensor, crossing)
        return Scene(group, path, visits)

    empty = {
        wind: "garden",
        rain: "road",
        clouds: "road",
        headlights: "drive",
        infrared: "garden",
        noise: "room",
        insects: "drive",
    }
    people, others = ["person"] * 6, ["animal", "vehicle"] * 3
    if development:
        programme = sorted((data / "kinetics").iterdir())[::12]
    else:
        for name, visits in REAL.items():
            yield Scene("Real cameras", data / "fixed-camera" / name, visits, counted=False)
        programme = [footage("bikes.mp4"), footage("carphone_pristine.mp4")]
        programme += sorted((data / "kinetics").iterdir())[5::12]
    for view in "drive", "road", "room":
        yield scene("A person of 60 px in 1080p", calm, view, 1080, people, 60, 2)
    for view in "yard", "room":
        yield scene("One second", calm, view, 540, people, 160, 1)
        yield scene("Animals and vehicles", calm, view, 540, others, 140)
    yield scene("Stopping", calm, "drive", 360, ["person", "vehicle", "person"], 110, 45)
    for effect, view in (wind, "garden"), (rain, "yard"), (clouds, "drive"):
        yield scene("In weather", effect, view, 540, people[:4], 120)
    mixed = ["person", "animal", "person", "animal", "vehicle"]
    for view in "drive", "garden", "yard":
        yield scene("Infrared", calm, view, 360, mixed, 110, sensor=night_camera)
    for view in "room", "road":
        yield scene("Dusk", calm, view, 360, mixed, 110, sensor=dusk_camera)
    # A trail camera is woken by its subject, so it never sees the view without it first.
    for view, kind in zip(("garden", "yard", "drive", "road", "room"), mixed, strict=True):
        yield scene("There at first", calm, view, 360, [kind], 80, 5, lead=0)
        yield scene(
            "There at first, infrared", calm, view, 360, [kind], 110, 5, night_camera, lead=0
        )
    trail = ["animal"] * 4 + ["person"]
    for view, tall, stay in ("garden", 200, 6), ("yard", 120, 4), ("drive", 160, 2):
        yield scene("Crossing", calm, view, 360, [*trail, "vehicle"], tall, stay, crossing=True)
        yield scene(
            "Crossing, infrared", calm, view, 360, trail, tall, stay, night_camera, crossing=True
        )
    for view in "drive", "room":
        company = ["person", "person", "animal", "person", "vehicle", "person"]
        yield scene("In company", calm, view, 360, company, 110, 7, gap=-3)
    set_on = partial(television, programme=programme)
    ignored = scene("Television", set_on, "room", 540, people[:4], 200, 6)
    yield Scene("Television, ignored", ignored.video, ignored.visits, [_TELEVISION])
    yield Scene("Television, not ignored", ignored.video, ignored.visits)
    for effect, view in empty.items():
        yield from (scene("Empty", effect, each, 360, []) for each in (view, "yard"))
