"""Which rules an event sets off: each once a visit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Floats
from edgecap.runtime.caption import Caption
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.subjects import ANIMAL, PERSON, family
from edgecap.service.config import Rule
from edgecap.service.history.events import label_named
from edgecap.service.history.search import Meaning
from edgecap.service.history.vectors import WIDTH, likeness, tower_of
from edgecap.service.settings import nearest

_GLANCE = 10.0  # seconds; what is back within them was only lost from sight
_UNSEEN = 600.0  # seconds without a view, after which whoever is there is taken to be new
_HOLD = 0.6  # of a phrase's threshold; above it, a visit that has begun goes on
_SCENE = "scene"  # what visits, for a rule with a phrase alone
_PASSING = (PERSON, ANIMAL, _SCENE)  # a vehicle or a parcel stays overnight
_EVERYTHING = ""  # stands for a rule without conditions; no rule has this name


@dataclass
class Visits:
    """Who or what is there, as one rule sees one camera."""

    present: dict[str, int] = field(default_factory=dict)
    left: dict[str, tuple[int, float]] = field(default_factory=dict)  # how many had been, and when
    fired: float = 0.0

    def arrivals(self, present: Mapping[str, int], now: float, glance: float) -> list[str]:
        """Take in what is there now, and return the kinds that begin a visit."""
        self.left = {kind: gone for kind, gone in self.left.items() if 0 <= now - gone[1] < glance}
        known = Counter(self.present) | Counter({kind: n for kind, (n, _) in self.left.items()})
        for kind, before in self.present.items():
            if present.get(kind, 0) < before:
                self.left[kind] = known[kind], now
        self.present = dict(present)
        return [kind for kind, count in present.items() if count > known[kind]]


def _census(objects: Iterable[Detection]) -> dict[str, int]:
    """Count each family. People and animals visit as a group, but a parked car hides no other."""
    counts = Counter(family(each.label) for each in objects)
    return {kind: 1 if kind in (PERSON, ANIMAL) else count for kind, count in counts.items()}


def labels_of_model(captioner: Captioner) -> list[str]:
    """Return what a rule or a filter can ask of a model: the families, then their labels."""
    labels = captioner.pipeline.spec.objects
    return [*dict.fromkeys([*map(family, labels), *labels])]


class Rules:
    """The rules, checked against the model that they will run on."""

    def __init__(self, rules: Sequence[Rule], captioner: Captioner, meaning: Meaning) -> None:
        self.all, self._tower = rules, tower_of(captioner)
        self._phrases: dict[str, Floats] = {}
        labels = labels_of_model(captioner)
        for number, rule in enumerate(rules, 1):
            for label in rule.objects:
                if label not in labels:
                    remedy = nearest(label_named(label), labels)
                    raise EdgecapError(f"alerts[{number}].object: no label {label!r}; {remedy}")
            if rule.phrase:
                try:
                    if captioner.pipeline.spec.feature_width != WIDTH:
                        raise EdgecapError("this model cannot match phrases; use a built-in one")
                    self._phrases[rule.name] = meaning.embed(rule.phrase)
                except EdgecapError as error:
                    raise EdgecapError(f"alerts[{number}].phrase: {error}") from error
            elif not labels:
                raise EdgecapError(f"alerts[{number}]: this model sees no objects; use another")

    def present(self, rule: Rule, caption: Caption, begun: bool) -> dict[str, int]:
        """Count what a rule looks for. A phrase needs less once its visit has `begun`."""
        if rule.phrase:
            needed = rule.threshold * (_HOLD if begun else 1)
            phrase, picture = self._phrases[rule.name], caption.embedding
            if picture is None or likeness(picture, phrase, self._tower) < needed:
                return {}
        present = _census(
            each
            for each in caption.objects
            if not rule.objects or {each.label, family(each.label)}.intersection(rule.objects)
            if not rule.zones or set(each.zones).intersection(rule.zones)
        )
        if rule.phrase:
            return {_SCENE: 1} if present or not (rule.objects or rule.zones) else {}
        return present


class Lookout:
    """Follows the visits to one camera.

    Args:
        state: What `state` returned in an earlier run.
        unseen_since: When that run ended, in seconds since 1970.
    """

    def __init__(
        self, rules: Rules, state: Mapping[str, Any], unseen_since: float | None = None
    ) -> None:
        self._rules, self._unseen_since = rules, unseen_since
        self._visits = defaultdict(Visits, {rule: Visits(**each) for rule, each in state.items()})

    def state(self) -> dict[str, Any]:
        """Return what must outlast a restart, as JSON's values."""
        return {rule: asdict(visits) for rule, visits in self._visits.items()}

    def lose_sight(self, now: float) -> None:
        """Note that the camera shows nothing, which is no sign that anything has left."""
        self._unseen_since = self._unseen_since or now

    def see(self, caption: Caption) -> tuple[list[Rule], list[str]]:
        """Return the rules that a live caption sets off, and the families that have just come."""
        assert caption.camera and caption.time
        now, fired = caption.time.timestamp(), []
        if caption.blank:
            self.lose_sight(now)
            return [], []
        self._regain_sight(now)
        for rule in self._rules.all:
            if rule.covers(caption.camera):
                visits = self._visits[rule.name]
                present = self._rules.present(rule, caption, bool(visits.present))
                arrived = visits.arrivals(present, now, min(_GLANCE, rule.cooldown))
                cooling = 0 <= now - visits.fired < rule.cooldown
                if arrived and not cooling and _within(rule.hours, caption.time):
                    visits.fired = now
                    fired.append(rule)
        return fired, self._visits[_EVERYTHING].arrivals(_census(caption.objects), now, _GLANCE)

    def _regain_sight(self, now: float) -> None:
        # A lost camera's last caption may come after the news of its loss.
        if self._unseen_since is None or now < self._unseen_since:
            return
        if now - self._unseen_since > _UNSEEN:
            for visits in self._visits.values():
                visits.present = {k: n for k, n in visits.present.items() if k not in _PASSING}
        self._unseen_since = None


def _within(hours: tuple[int, int] | None, time: datetime) -> bool:
    if hours is None:
        return True
    (start, end), minute = hours, 60 * time.hour + time.minute
    return start <= minute < end if start < end else minute >= start or minute < end
