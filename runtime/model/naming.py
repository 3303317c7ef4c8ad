"""Put a lexicon's names into a sentence: "an animal on a path" becomes "a deer on a path"."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from edgecap.runtime.arrays import Floats
from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.lexicon import THING, Lexicon, Match
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.subjects import ANIMAL, PERSON, family, plural, with_article
from edgecap.runtime.model.vocabulary import FUNCTION_WORDS, Vocabulary

# Once an animal is seen, the wood round it is hardly a rival to "deer". It still counts for a
# little, or a speck of an animal would be named after whatever usually lives there.
_RIVALRY = 0.01
_OVERRULING = 0.9  # the chance from which a name may contradict the head, as "fox" does "dog"
_OWN_PLURALS = ("deer", "fish", "sheep", "moose", "elk", "bison", "shrimp", "squid")
_ODD_PLURALS = {"goose": "geese", "mouse": "mice", "woodlouse": "woodlice", "wolf": "wolves"}


@dataclass(frozen=True)
class Named:
    """A sentence, and the chance that the names put into it are right."""

    text: str
    chance: float = 1.0
    labels: Mapping[str, str] = field(default_factory=dict)  # for each family that was renamed

    def relabel(self, objects: Sequence[Detection]) -> tuple[Detection, ...]:
        """Return the objects under the labels that go with the names."""
        return tuple(replace(o, label=self.labels.get(family(o.label), o.label)) for o in objects)


class Namer:
    """Renames subjects that were seen, and tells of a thing that the picture is plainly of."""

    def __init__(self, lexicon: Lexicon, grounding: Grounding, vocabulary: Vocabulary) -> None:
        self._lexicon, self._grounding, self._vocabulary = lexicon, grounding, vocabulary

    def witness(self, features: Floats) -> Match | None:
        """Return the subject that one picture is plainly of. A head knows only the usual ones."""
        match = self._lexicon.best(self._lexicon.chances(features[None]))
        return match if match and match.label in self._grounding.labels else None

    def name(self, text: str, seen: Sequence[str], lead: str | None, features: Floats) -> Named:
        """Improve on a student's sentence about pictures (n, feature_width).

        `seen` are the labels in them, and `lead` is the cue that a sentence must name.
        """
        chances, named = self._lexicon.chances(features), Named(text)
        thing = self._lexicon.best(chances)
        if thing and thing.label == THING and self._is_news(thing, text, lead):
            link = "with" if PERSON in seen else "and"
            start = f"{self._grounding.opening(lead)} {link}" if lead else "a view of"
            named = Named(f"{start} {with_article(thing.name)}", thing.chance)
        for kind in dict.fromkeys(map(family, seen)):
            named = self._rename(named, kind, {k for k in seen if family(k) == kind}, chances)
        return named

    def _is_news(self, thing: Match, text: str, lead: str | None) -> bool:
        """What a subject does with a thing is the student's to tell, if it has a word for that."""
        noun = thing.name.split()[-1]
        return noun not in text and not (lead and noun in self._vocabulary.ids)

    def _rename(self, named: Named, kind: str, labels: set[str], chances: Floats) -> Named:
        """Rename the sentence's one subject of a kind. Of two, the name could belong to either."""
        words, claims, places = named.text.split(), self._grounding.claims, defaultdict(list)
        for at, word in enumerate(words):
            if word in claims:
                places[family(min(claims[word].labels))].append(at)
        if len(places[kind]) != 1 or len(labels) > 1:
            return named
        at, claim = places[kind][0], claims[words[places[kind][0]]]
        vague = ANIMAL in claim.labels and labels == {ANIMAL}
        match = self._lexicon.best(chances, kind, _RIVALRY if vague else 1)
        if not match or match.name in named.text or words[at] in self._grounding.own_names:
            return named
        if not vague and match.label not in labels and match.chance < _OVERRULING:
            return named
        if match.name == match.label and match.label in claim.labels and ANIMAL not in claim.labels:
            return named  # "a puppy" already says as much

        # Whatever stands between the article and the noun was said of something else.
        start = at - (
            at > 1 and words[at - 1] not in FUNCTION_WORDS and words[at - 2] in ("a", "an")
        )
        noun = _plural(match.name) if claim.several else match.name
        if start and words[start - 1] in ("a", "an"):
            start, noun = start - 1, with_article(noun)
        text = " ".join([*words[:start], noun, *words[at + 1 :]])
        return Named(text, named.chance * match.chance, {**named.labels, kind: match.label})


def _plural(name: str) -> str:
    return name if name.endswith(_OWN_PLURALS) else _ODD_PLURALS.get(name) or plural(name)
