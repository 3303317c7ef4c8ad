"""Score a live source's events on fixed cameras, real and composed.

DATA holds fixed-camera/, houses/, kinetics/ and objects-val.jsonl with its photos. Making the
scenes takes about two minutes, once, and scoring a model about three.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import av
import click
import cv2
import numpy as np
from common import print_conditions, print_table, work_option
from staging import Scene, Visit, scenes

from edgecap import Caption, Captioner
from edgecap.builtin import DEFAULT_MODEL, WATCHER
from edgecap.runtime.events.announcing import Announcer
from edgecap.runtime.events.blank import Thumbnail
from edgecap.runtime.events.following import Follower, Setup
from edgecap.runtime.events.scenes import INTERVAL
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.views import View
from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.subjects import LABELS, family
from edgecap.runtime.timing import StageTimer

SLACK = 1.0  # seconds by which a subject may show before its visit, or after it
NAMES = Grounding(LABELS)
MEASURES = {  # and their targets
    "Visits announced with the right subject": "95%",
    "Events that name a subject that is not there": "2%",
    "Events in an hour of an empty, noisy or windy view": "2",
    "From a subject's arrival to its caption, median": "1 s",
    "Events that count one subject twice, or find nobody in mid-visit": "",
    "Departures after which the place is called empty": "",
}

Said = list[tuple[Caption, float]]  # captions, and the seconds into the video at which each came


@dataclass
class Tally:
    seconds: float = 0.0
    visits: int = 0
    delays: list[float] = field(default_factory=list)  # for the visits that were announced
    events: int = 0  # with each source's first, which only says what the view is
    later: int = 0
    false: int = 0
    miscounted: int = 0
    departures: int = 0
    emptied: int = 0


def announced(captioners: Sequence[Captioner], scene: Scene) -> tuple[list[Said], float]:
    """Return what a live source would say with each model, and the video's length.

    It does not wait for the video's clock, and models with the same watcher share its work.
    """
    setups = [captioner._setup(None, scene.ignore) for captioner in captioners]
    watchers = [WATCHER if c.pipeline.spec.slow else c.model.name for c in captioners]
    # A watcher that is scored itself must be followed with its own model, which reuses its looks.
    pairs = sorted(zip(watchers, setups, strict=True), key=lambda pair: _watches(pair[1]))
    followers = {name: Follower(setup) for name, setup in dict(pairs).items()}
    announcers, said, slot = list(map(Announcer, setups)), [Said() for _ in setups], -1.0
    with av.open(scene.video) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for frame in container.decode(video=0):
            if frame.time // INTERVAL <= slot:
                continue
            slot = frame.time // INTERVAL
            for name, follower in followers.items():
                began = time.process_time()
                events = [s.event() for s in follower.add(View(frame), frame.time, StageTimer())]
                looked = time.process_time() - began
                for watcher, announcer, heard in zip(watchers, announcers, said, strict=True):
                    began = time.process_time() - looked
                    for event in events * (watcher == name):
                        if caption := announcer.caption(event, StageTimer()):
                            heard.append((caption, frame.time + time.process_time() - began))
    return said, frame.time


def _watches(setup: Setup) -> bool:
    return setup.watcher is setup.describer.pipeline


def named(caption: Caption) -> set[str]:
    """Return the kinds of subject in a caption's words."""
    return {family(min(labels)) for labels in NAMES.named(caption.text)}


def score(said: Said, scene: Scene, length: float, tallies: list[Tally], verbose: bool) -> None:
    def there(visit: Visit, caption: Caption) -> bool:
        return visit.start - SLACK <= caption.end <= visit.end + SLACK

    def is_false(caption: Caption) -> bool:
        kinds = named(caption) | set(map(family, caption.labels))
        return bool(kinds - {visit.kind for visit in scene.visits if there(visit, caption)})

    def is_miscounted(caption: Caption) -> bool:
        seen = Counter(family(each.label) for each in caption.objects)
        most = Counter(visit.kind for visit in scene.visits if there(visit, caption))
        amid = any(v.scored and v.start + SLACK < caption.end < v.end for v in scene.visits)
        too_many = scene.counted and any(seen[kind] > count for kind, count in most.items())
        return too_many or (amid and not seen)

    visits = [visit for visit in scene.visits if visit.scored]
    times = {v: [at for c, at in said if there(v, c) and v.kind in named(c)] for v in visits}
    left = [
        visit
        for visit in visits
        if times[visit]
        and visit.end < length - 2
        and not any(other.start < visit.end < other.end for other in scene.visits)
    ]
    for tally in tallies:
        tally.seconds += length
        tally.visits += len(visits)
        tally.delays += (max(0, times[visit][0] - visit.start) for visit in visits if times[visit])
        tally.events += len(said)
        tally.later += len(said) - 1
        tally.false += sum(is_false(caption) for caption, _ in said)
        tally.miscounted += sum(is_miscounted(caption) for caption, _ in said)
        tally.departures += len(left)
        tally.emptied += sum(
            any(-SLACK < at - visit.end < 3 and "empty" in c.text for c, at in said)
            for visit in left
        )
    if verbose:
        print(scene.video.name, "missed:", [(v.kind, v.start) for v in visits if not times[v]])
        for caption, at in said:
            objects = [f"{each.label} {each.score:.2f}" for each in caption.objects]
            faults = "FALSE " * is_false(caption) + "MISCOUNTED " * is_miscounted(caption)
            print(f"  {at:6.1f} {faults}{caption.text}", *objects, sep=", ")


def still_cost(captioner: Captioner, scene: Scene) -> tuple[float, float]:
    """Return the milliseconds of a look at a still view, and of shrinking it for the backbone."""
    with av.open(scene.video) as container:
        frames = [f for f, _ in zip(container.decode(video=0), range(12), strict=False)]
    setup = captioner._setup(None, None)
    follower, resizer = Follower(setup), Resizer(setup.watcher.spec.picture_size)
    ours = plain = 0.0
    for number in range(-12, 480):
        frame, began = frames[number % len(frames)], time.process_time()
        list(follower.add(View(frame), number * INTERVAL, StageTimer()))
        looked = time.process_time()
        Thumbnail(resizer.from_frame(frame))
        if number >= 0:
            ours, plain = ours + looked - began, plain + time.process_time() - looked
    return ours / 0.48, plain / 0.48


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part} of {whole})" if whole else ""


def figures(whole: Tally, empty: Tally) -> list[str]:
    """Return one model's column, in the order of `MEASURES`."""
    delays, hours = whole.delays or [np.nan], empty.seconds / 3600 or np.nan
    return [
        share(len(whole.delays), whole.visits),
        share(whole.false, whole.events),
        f"{empty.later / hours:.0f} ({empty.later} in {60 * hours:.0f} minutes)",
        f"{np.median(delays):.2f} s; {np.mean(np.less_equal(delays, 1)):.0%} within 1 s",
        share(whole.miscounted, whole.events),
        share(whole.emptied, whole.departures),
    ]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", "models", multiple=True, default=[DEFAULT_MODEL], help="May be repeated.")
@click.option("--minutes", default=60.0, show_default=True, help="Of empty views, in all.")
@click.option("--development", is_flag=True, help="Use the scenes that are for choosing settings.")
@click.option("--only", default="", help="Score only scenes whose file's name has this pattern.")
@click.option("--verbose", is_flag=True, help="Print every event.")
@work_option
def main(
    data: Path,
    models: tuple[str, ...],
    minutes: float,
    development: bool,
    only: str,
    verbose: bool,
    work: Path,
) -> None:
    cv2.setNumThreads(1)
    captioners, wholes = [Captioner(m, threads=1) for m in models], [Tally() for _ in models]
    groups: dict[str, list[Tally]] = defaultdict(lambda: [Tally() for _ in models])
    every = list(scenes(data, work / "events", development, minutes))
    for scene in every:
        if re.search(only, scene.video.name):
            results, length = announced(captioners, scene)
            for said, *tallies in zip(results, groups[scene.group], wholes, strict=True):
                score(said, scene, length, tallies, verbose)

    print_conditions(1, "cpu", "onnxruntime")
    columns = map(figures, wholes, groups["Empty"])
    rows = list(zip(MEASURES, *columns, MEASURES.values(), strict=True))
    costs = [still_cost(c, next(s for s in every if "1080p" in s.group)) for c in captioners]
    cells = (f"{ours / plain:.2f}x ({ours:.2f} ms)" for ours, plain in costs)
    rows.append(("A look at a still 1080p view, beside shrinking it for a model", *cells, "1x"))
    print_table(["Measure", *models, "Target"], rows)
    print_table(
        ["Visits announced; false events of all", *models],
        [
            (name, *(f"{len(t.delays)} of {t.visits}; {t.false} of {t.events}" for t in tallies))
            for name, tallies in groups.items()
        ],
    )


if __name__ == "__main__":
    main()
