"""Score a live source's events on fixed cameras, real and composed.

DATA holds fixed-camera/, houses/, kinetics/ and objects-val.jsonl with its photos. Making the
scenes takes about four minutes, once, and scoring a model about three.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import av
import click
import cv2
import numpy as np
from common import print_conditions, print_table, work_option
from staging import Scene, Visit, scenes

from edgecap import Caption, Captioner
from edgecap.builtin import DEFAULT_MODEL
from edgecap.runtime.events.announcing import Announcer
from edgecap.runtime.events.blank import Thumbnail
from edgecap.runtime.events.following import Follower
from edgecap.runtime.events.scenes import INTERVAL
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.views import View
from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.subjects import LABELS, family
from edgecap.runtime.timing import StageTimer

SLACK = 1.0  # seconds by which a subject may show before its visit, or after it
NAMES = Grounding(LABELS)


@dataclass
class Tally:
    seconds: float = 0.0
    visits: int = 0
    delays: list[float] = field(default_factory=list)  # for the visits that were announced
    events: int = 0  # with each source's first, which only says what the view is
    later: int = 0
    false: int = 0
    departures: int = 0
    emptied: int = 0


def announced(captioner: Captioner, scene: Scene) -> Iterator[tuple[Caption | None, float]]:
    """Yield what a live source would say and when, without waiting for the video's clock."""
    setup = captioner._setup(None, scene.ignore)
    follower, announcer, slot = Follower(setup), Announcer(setup), -1.0
    with av.open(scene.video) as container:
        for frame in container.decode(video=0):
            if frame.time // INTERVAL > slot:
                slot, began, timer = frame.time // INTERVAL, time.process_time(), StageTimer()
                for stretch in follower.add(View(frame), frame.time, timer):
                    caption = announcer.caption(stretch.event(), timer)
                    yield caption, frame.time + time.process_time() - began
        yield None, frame.time


def named(caption: Caption) -> set[str]:
    """Return the kinds of subject in a caption's words."""
    return {family(min(labels)) for labels in NAMES.named(caption.text)}


def score(captioner: Captioner, scene: Scene, tallies: list[Tally], verbose: bool) -> None:
    results = list(announced(captioner, scene))
    said, length = [(c, at) for c, at in results if c], results[-1][1]

    def there(visit: Visit, caption: Caption) -> bool:
        return visit.start - SLACK <= caption.end <= visit.end + SLACK

    def is_false(caption: Caption) -> bool:
        kinds = named(caption) | set(map(family, caption.labels))
        return bool(kinds - {visit.kind for visit in scene.visits if there(visit, caption)})

    visits = [visit for visit in scene.visits if visit.scored]
    times = {v: [at for c, at in said if there(v, c) and v.kind in named(c)] for v in visits}
    left = [visit for visit in visits if times[visit] and visit.end < length - 2]
    for tally in tallies:
        tally.seconds += length
        tally.visits += len(visits)
        tally.delays += (max(0, times[visit][0] - visit.start) for visit in visits if times[visit])
        tally.events += len(said)
        tally.later += len(said) - 1
        tally.false += sum(is_false(caption) for caption, _ in said)
        tally.departures += len(left)
        tally.emptied += sum(
            any(-SLACK < at - visit.end < 3 and "empty" in c.text for c, at in said)
            for visit in left
        )
    if verbose:
        print(scene.video.name, "missed:", [(v.kind, v.start) for v in visits if not times[v]])
        for caption, at in said:
            objects = [f"{each.label} {each.score:.2f}" for each in caption.objects]
            print(f"  {at:6.1f} {'FALSE ' * is_false(caption)}{caption.text}", *objects, sep=", ")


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


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, show_default=True)
@click.option("--minutes", default=60.0, show_default=True, help="Of empty views, in all.")
@click.option("--development", is_flag=True, help="Use the scenes that are for choosing settings.")
@click.option("--only", default="", help="Score only scenes with this in their file's name.")
@click.option("--verbose", is_flag=True, help="Print every event.")
@work_option
def main(
    data: Path, model: str, minutes: float, development: bool, only: str, verbose: bool, work: Path
) -> None:
    cv2.setNumThreads(1)
    captioner, whole = Captioner(model, threads=1), Tally()
    groups: dict[str, Tally] = defaultdict(Tally)
    every = list(scenes(data, work / "events", development, minutes))
    for scene in every:
        if only in scene.video.name:
            score(captioner, scene, [groups[scene.group], whole], verbose)
    ours, plain = still_cost(captioner, next(s for s in every if "1080p" in s.group))

    print_conditions(1, "cpu", "onnxruntime")
    empty, delays = groups["Empty"], whole.delays or [np.nan]
    hours = empty.seconds / 3600 or np.nan
    hourly = f"{empty.later / hours:.0f} ({empty.later} in {60 * hours:.0f} minutes)"
    waits = f"{np.median(delays):.2f} s; {np.mean(np.less_equal(delays, 1)):.0%} within 1 s"
    rows = [
        ("Visits announced with the right subject", share(len(whole.delays), whole.visits), "95%"),
        ("Events that name a subject that is not there", share(whole.false, whole.events), "2%"),
        ("Events in an hour of an empty, noisy or windy view", hourly, "2"),
        ("From a subject's arrival to its caption, median", waits, "1 s"),
        (
            "Departures after which the place is called empty",
            share(whole.emptied, whole.departures),
            "",
        ),
        ("A look at a still 1080p view", f"{ours:.2f} ms", f"{plain:.2f} ms, to shrink it"),
    ]
    print_table(["Measure", model, "Target"], rows)
    print_table(
        ["Scenes", "Visits announced", "Events after the first", "False events"],
        [(k, f"{len(t.delays)} of {t.visits}", t.later, t.false) for k, t in groups.items()],
    )


if __name__ == "__main__":
    main()
