from pathlib import Path

from edgecap.adapt.finetune import emphasis, warn_of_long_labels
from edgecap.adapt.footage import Moment
from edgecap.adapt.judging import Labels
from edgecap.adapt.ledger import Entry
from edgecap.training.data.samples import Sample


def moment(level, part="train"):
    return Moment("", "", 0, part, "", bytes([level] * 12))


def test_a_usual_scene_and_the_users_words_are_drawn_more_often():
    captions = ["an empty hall", "a man", "the postman", "my own clip"]
    samples = [Sample((Path(caption),), (caption,)) for caption in captions]
    said = {0: "an empty hall", 100: "a man", 200: "a man"}
    entries = [Entry(moment(level), "", text, "mock", True) for level, text in said.items()]
    labels = Labels(samples, [], dict(zip(samples, entries, strict=False)))
    footage = [*map(moment, [*range(25), 100, 200]), *[moment(100, "held-out")] * 50]
    assert list(emphasis(labels, footage).values()) == [5, 1, 3, 3]


def test_words_past_the_students_limit_are_pointed_out(caplog):
    labels = Labels([Sample((Path(),), ("a van", "a blue van"))], [], {})
    warn_of_long_labels(labels, 3)
    assert not caplog.text
    warn_of_long_labels(labels, 2)
    assert "'a blue van'" in caplog.text
