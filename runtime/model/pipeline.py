"""Pictures to features and objects, and those to a sentence."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Floats, Pixels
from edgecap.runtime.engines.protocol import Engine
from edgecap.runtime.model.grounding import EMPTY, Cues, Grounding
from edgecap.runtime.model.lexicon import Lexicon
from edgecap.runtime.model.naming import Namer
from edgecap.runtime.model.objects import SCORE, SEEN, Detection, ObjectFinder
from edgecap.runtime.model.search import Hypothesis, WordRules, beam_search
from edgecap.runtime.model.spec import ModelSpec
from edgecap.runtime.model.subjects import with_article
from edgecap.runtime.model.vocabulary import Vocabulary, split_words
from edgecap.runtime.sampling import fit_length
from edgecap.runtime.timing import StageTimer

BEAM_WIDTH = 5


@dataclass(frozen=True, eq=False)
class Sight:
    """What the backbone made of one picture."""

    features: Floats  # (feature_width,)
    evidence: Floats | None = None  # (labels, EVIDENCE_WIDTH), from an object head
    objects: tuple[Detection, ...] = ()
    maps: tuple[Floats, Floats] | None = None  # what `ObjectFinder.find` read those from


@dataclass(frozen=True)
class Sentence:
    """What the decoder said, and how sure it was."""

    text: str
    confidence: float
    mean_log_probability: float  # what the wording's part of the confidence is calibrated from
    objects: tuple[Detection, ...] = ()


def pooled_evidence(evidence: Floats, frames: int) -> Floats:
    """Return a clip's evidence from its pictures' (pictures, labels, EVIDENCE_WIDTH).

    A subject may show in any one of `frames` parts of the clip. Within a part the pictures vote,
    or a long empty scene would be sure to hold one false alarm.
    """
    parts = fit_length(evidence.reshape(len(evidence), -1), min(frames, len(evidence)))
    pooled: Floats = parts.max(axis=0).reshape(evidence.shape[1:])
    return pooled


def embedding(sights: Sequence[Sight]) -> Floats:
    """Return one unit vector for some pictures, to which each counts the same."""
    features = np.array([sight.features for sight in sights], np.float32)
    total: Floats = (features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-9)).sum(0)
    return total / max(np.linalg.norm(total), np.float32(1e-9))


class Pipeline:
    """A loaded model. It keeps no state between calls, so threads may share one."""

    def __init__(
        self,
        spec: ModelSpec,
        vocabulary: Vocabulary,
        engine: Engine,
        beam: int = BEAM_WIDTH,
        lexicon: Lexicon | None = None,
    ) -> None:
        self.spec, self.vocabulary, self.engine, self.beam = spec, vocabulary, engine, beam
        self._finder, self.grounding = (
            ObjectFinder(spec.objects),
            Grounding(spec.objects, spec.names),
        )
        self._namer = Namer(lexicon, self.grounding, vocabulary) if lexicon else None
        self._free_rules = rules = WordRules(vocabulary)
        allows, words = self.grounding.allows, self.grounding.words & vocabulary.ids.keys()

        @lru_cache(256)
        def rules_for(cues: Cues) -> WordRules:
            return rules.without([vocabulary.ids[w] for w in words if not allows(cues, w)])

        self._rules_for = rules_for

    def look(self, pictures: Iterable[Pixels], timer: StageTimer) -> list[Sight]:
        """Run the backbone on RGB pictures of the model's size."""
        sights = []
        for picture in pictures:  # one at a time, so that its maps stay in the processor's cache
            outputs = self.engine.run("backbone", {"pixels": picture[None]})
            features = outputs["features"][0]
            if self.spec.objects:
                logits = outputs["scores"][0]
                if self._namer and (match := self._namer.witness(features)):
                    logits = self._finder.expecting(logits, match.label, match.chance)
                maps = logits, outputs["boxes"][0]
                objects, evidence = self._finder.find(*maps)
                sights.append(Sight(features, evidence, objects, maps))
            else:
                sights.append(Sight(features))
        timer.lap("backbone")
        return sights

    def describe(
        self,
        sights: Sequence[Sight],
        timer: StageTimer,
        transcript: str = "",
        wanted: str = "",
    ) -> Sentence:
        """Caption what was seen in any number of frames, in time order.

        If the sentence lacks a `wanted` cue, such as "dog" or "empty", it is made to open with it.
        """
        spec, grounding = self.spec, self.grounding
        each = [sight.evidence for sight in sights if sight.evidence is not None]
        evidence = pooled_evidence(np.stack(each), spec.frames) if each else None
        # A captioner that was never told of objects is not held to them.
        held = evidence is not None and spec.cue_words
        cues = grounding.cues(evidence) if evidence is not None and held else ()
        memory = self.engine.run("encoder", self._encoder_inputs(sights, transcript, cues))
        timer.lap("encoder")

        rules = self._rules_for(cues) if held else self._free_rules
        best = self._search(memory, rules, timer)
        words = split_words(self.vocabulary.decode(best.tokens))
        lead = grounding.lead(cues)
        unnamed = lead and not any(grounding.names(lead, word) for word in words)
        lacking = wanted in cues and wanted not in words
        if unnamed or lacking:
            # Squeezed in later, the subject would break the sentence.
            opening = self.vocabulary.encode(
                with_article(wanted) if lacking else grounding.opening(lead or "")
            )
            if self.vocabulary.unknown not in opening:
                best = self._search(memory, rules, timer, opening)

        text, mean = self.vocabulary.decode(best.tokens), best.mean_log_probability
        if held and text.partition(" ")[0] in grounding.labels:  # as in some people's captions
            text = with_article(text)
        logit = spec.confidence_slope * mean + spec.confidence_intercept
        confidence = (1 + math.tanh(logit / 2)) / 2
        objects: tuple[Detection, ...] = ()
        if evidence is not None:
            confidence *= grounding.chance(text, evidence)
            objects = self._objects(sights, seen := grounding.seen(evidence))
            if self._namer and wanted != EMPTY:
                features = np.array([sight.features for sight in sights])
                named = self._namer.name(text, seen, lead, features)
                text, confidence = named.text, confidence * named.chance
                objects = named.relabel(objects)
        if not math.isfinite(mean + confidence):
            raise EdgecapError("damaged model (it computes NaN); export or train it again")
        timer.lap("search")
        return Sentence(text, confidence, mean, objects)

    def _objects(self, sights: Sequence[Sight], labels: list[str]) -> tuple[Detection, ...]:
        """Return each label's objects from the frame that shows it best."""
        objects: list[Detection] = []
        shown = [(sight.evidence, sight.objects) for sight in sights if sight.evidence is not None]
        for label in labels:
            row = self.grounding.labels.index(label)
            _, found = max(shown, key=lambda pair: (pair[0][row, SEEN], pair[0][row, SCORE]))
            objects += (each for each in found if each.label == label)
        return tuple(sorted(objects, key=lambda each: -each.score))

    def _search(
        self,
        memory: dict[str, Array],
        rules: WordRules,
        timer: StageTimer,
        opening: Sequence[int] = (),
    ) -> Hypothesis:
        spec = self.spec
        keys = values = np.zeros((1, spec.cache_heads, spec.max_words, spec.head_width), np.float32)

        def step(tokens: Array, parents: Array, position: int) -> Floats:
            nonlocal keys, values
            keys, values = keys[parents], values[parents]
            inputs = {
                "tokens": tokens,
                "position": np.array([position], np.int32),
                "past_keys": keys,
                "past_values": values,
                **memory,
            }
            timer.lap("search")
            outputs = self.engine.run("decoder", inputs)
            timer.lap("decoder step")
            keys[:, :, position] = outputs["key"][:, :, 0]
            values[:, :, position] = outputs["value"][:, :, 0]
            return outputs["log_probabilities"]

        return beam_search(step, rules, self.beam, spec.max_words, opening)

    def _encoder_inputs(
        self, sights: Sequence[Sight], transcript: str, cues: Cues
    ) -> dict[str, Array]:
        if transcript and not self.spec.transcript_words:
            raise EdgecapError("this model was trained on video alone and takes no transcript")
        features = np.array([sight.features for sight in sights], np.float32)
        inputs: dict[str, Array] = {"features": fit_length(features, self.spec.frames)[None]}
        if length := self.spec.text_words:
            text = transcript if self.spec.transcript_words else " ".join(cues)
            ids = self.vocabulary.encode_sentence(text, length)
            inputs["text"] = np.array([ids + [self.vocabulary.pad] * (length - len(ids))], np.int32)
        return inputs
