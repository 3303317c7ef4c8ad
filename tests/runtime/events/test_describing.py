"""Events, apart from their captions."""

from dataclasses import replace

import numpy as np
import pytest

from edgecap import Captioner, Detection
from edgecap.builtin import DEMO_CLIP
from edgecap.runtime.events.clips import ReadOptions
from edgecap.runtime.events.describing import Describer
from edgecap.runtime.events.timeline import find_events
from edgecap.runtime.timing import StageTimer


@pytest.fixture(scope="module")
def watcher():
    return Captioner("shufflenet")


@pytest.fixture(scope="module")
def events(watcher):
    recording = watcher._sampler.recording(DEMO_CLIP, ReadOptions())
    return list(find_events(watcher._setup(None, None), recording))


def test_each_event_keeps_a_few_whole_pictures_of_its_own(events, watcher):
    assert [round(event.start) for event in events] == [0, 3, 6]
    for event in events:
        assert 1 <= len(event.moments) <= 2
        for moment in event.moments:
            assert event.start <= moment.look.time < event.end
            assert moment.view.shape[0] > 2 * watcher.pipeline.spec.picture_size


def test_the_watcher_describes_from_its_looks_and_another_model_from_the_pictures(
    events, watcher, captioner
):
    own, other = (
        Describer(each.pipeline).describe(events[0], StageTimer()) for each in (watcher, captioner)
    )
    assert not own.milliseconds["backbone"] and len(own.frame_times) > 2
    assert other.frame_times == tuple(moment.look.time for moment in events[0].moments)
    assert other.labels & {"cat", "animal"}
    pictures = [moment.view.picture for moment in events[0].moments]
    assert np.allclose(other.embedding, captioner.embed(pictures), atol=1e-5)


def test_objects_that_share_a_box_keep_their_own_labels(events, watcher):
    box = 0.2, 0.2, 0.6, 0.9
    objects = Detection("person", 0.95, box, track=1), Detection("bicycle", 0.9, box, track=2)
    event = replace(events[0], objects=objects)
    assert Describer(watcher.pipeline).describe(event, StageTimer()).objects == objects


def test_frames_limits_what_timelines_and_streams_describe():
    few = Captioner(frames=1)
    assert [len(caption.frame_times) for caption in few.timeline(DEMO_CLIP)] == [1, 1, 1]
    with few.watch(DEMO_CLIP) as watch:
        assert len(next(watch).frame_times) == 1
