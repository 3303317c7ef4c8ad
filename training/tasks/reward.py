"""Teach a student to say the caption that can be expected to score best.

Cross-entropy on people's captions makes beam search favour the safest sentence. Here a forecast
picks, from many of the student's own sentences, the one with the best expected reward. It can
label any features, so the student sees endless made-up clips and has nothing to learn by heart.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Floats
from edgecap.runtime.model.grounding import Cues
from edgecap.runtime.model.subjects import PLAIN_WORDS
from edgecap.runtime.model.vocabulary import split_words
from edgecap.training.config import CaptionerStage, RewardWeights, RunConfig
from edgecap.training.data.batches import feature_batch, text_inputs, token_batch
from edgecap.training.data.mixture import Row
from edgecap.training.data.tables import read_text
from edgecap.training.hardware import autocast, current_device
from edgecap.training.reward.agreement import Agreement
from edgecap.training.reward.consensus import Consensus
from edgecap.training.reward.forecast import Forecast
from edgecap.training.reward.grammar import Phrasebook
from edgecap.training.scoring.findable import ClipIndex
from edgecap.training.scoring.truth import STRAY_WORDS
from edgecap.training.tasks.caption import CaptionTask
from edgecap.training.tasks.cueing import has_guesses, without_guesses, without_sex_or_age
from edgecap.training.tasks.drawing import draw_captions
from edgecap.training.weights.checkpoint import load_checkpoint

logger = logging.getLogger(__name__)

_TEMPERATURE = 0.6  # explore near what beam search would say, not in the tail
_DRAWS_A_CLIP = 8
_CAPTIONS_A_BLOCK = 2000
# Matching a lone reference word for word scores 10, which would drown out every other clip.
_TOP_CIDER = 3.0
_HALF_TRUST = 4  # references; the fewer a clip has, the more its scores are luck


class Judge:
    """Rewards captions against the clips of one data set."""

    def __init__(self, references: Sequence[Sequence[str]], settings: RewardWeights) -> None:
        self._consensus = Consensus(references)
        self._index = ClipIndex(references)
        self._settings = settings

    def rewards(self, captions: Sequence[str]) -> Floats:
        """Return CIDEr, plus findable, less a cost for guessed words: (captions, clips)."""
        rewards = self._consensus.scores(captions).clip(max=_TOP_CIDER)
        rewards *= self._settings.cider
        rewards += self._settings.findable * self._index.finds(captions)
        rewards -= self._index.guesses(captions, self._cost)
        return rewards

    def _cost(self, word: str) -> float:
        if word in STRAY_WORDS:
            return self._settings.stray
        return self._settings.sex_or_age if word in PLAIN_WORDS else self._settings.guess


class RewardTask(CaptionTask):
    """Cross-entropy on the candidate that the forecast likes best."""

    def __init__(self, config: RunConfig) -> None:
        self.settings = settings = config.reward
        stage = CaptionerStage(
            train=settings.train or config.student.train,
            validation=settings.validation,
            sampled_frames=config.student.sampled_frames,
        )
        super().__init__(config, stage, load_checkpoint(settings.init or config.best("distill")))
        self.to(current_device()).eval()
        torch.manual_seed(config.seed)  # a resumed run must draw the same candidates
        self.candidates = self._draw_candidates(config.seed)
        self.agreement = Agreement(self.grounding, self.candidates)
        rows = self.data.rows()
        counts = torch.tensor([len(sample.captions) for _, sample in rows], device=current_device())
        landmarks = list(dict.fromkeys(self.data.epoch(config.seed, 0, settings.landmarks)))
        self.forecast = Forecast(
            self._clips(rows),
            counts / (counts + _HALF_TRUST),
            self._clips(landmarks),
            self._rewards(),
            settings.sharpness,
        )

    def train(self, mode: bool = True) -> "RewardTask":
        """Keep dropout off: no example comes twice."""
        return super().train(False)

    def forward(self, rows: Sequence[Row], rng: np.random.Generator) -> dict[str, Tensor]:
        net = self.net
        cues = self._some_cues(rows, rng)
        with autocast(False):  # the best candidates are too close for bf16
            clips = self.forecast.vary(self.video(rows, rng), self.settings.variation)
            expected = self.forecast(clips)
        if self.cues:
            expected.masked_fill_(~torch.stack([*map(self.agreement, cues)]), -torch.inf)
        memory = net.encode(token_batch(net, self._texts(rows, cues)), clips)[2]
        tokens = token_batch(net, [self.candidates[i] for i in expected.argmax(dim=1).tolist()])
        return {"caption": self.caption_loss(tokens, memory)[0]}

    def _some_cues(self, rows: Sequence[Row], rng: np.random.Generator) -> list[Cues]:
        """Swap some rows' cues, or the student would guess its subjects from the features."""
        cues = [self.cues.get(sample, ()) for _, sample in rows]
        swapped = rng.random(len(cues)) < self.settings.other_cues
        return [cues[row - swap] for row, swap in enumerate(swapped.tolist())]

    def _texts(self, rows: Sequence[Row], cues: Sequence[Cues]) -> list[str]:
        config = self.net.config
        return [" ".join(own) for own in cues] if config.cues else text_inputs(config, rows)

    def _clips(self, rows: Sequence[Row]) -> Tensor:
        return feature_batch([self.features[sample] for _, sample in rows], self.net.config.frames)

    def _draw_candidates(self, seed: int) -> list[str]:
        """Return the well-formed captions among those that the student draws, shortest first."""
        rows = self.data.epoch(seed, 0, math.ceil(self.settings.draws / _DRAWS_A_CLIP))
        texts = self._texts(rows, self._some_cues(rows, np.random.default_rng(seed)))
        clips = [self.features[sample] for _, sample in rows]
        drawn = draw_captions(self.net, texts, clips, _DRAWS_A_CLIP, _TEMPERATURE)
        book = Phrasebook(self._variants(t for s in self.data.samples() for t in s.captions))
        candidates = set(filter(book.accepts, self._variants(chain(*drawn))))
        if self.settings.sentences:
            candidates |= {
                " ".join(split_words(t)) for t in read_text(self.settings.sentences).splitlines()
            }
        if not candidates:
            raise EdgecapError(
                "the student writes no well-formed sentence; train it for longer first"
            )
        # Whatever the cues, some caption must agree with them.
        candidates |= {self.grounding.opening(k) for k in self.grounding.labels}
        vocabulary = self.net.vocabulary
        candidates = {t for t in candidates if t and vocabulary.unknown not in vocabulary.encode(t)}
        logger.info("choosing among %d captions", len(candidates))
        # CIDEr prepares the references anew for each length in a block.
        return sorted(candidates, key=lambda text: (len(text.split()), text))

    def _variants(self, captions: Iterable[str]) -> set[str]:
        """Return the captions, and the same with less that could be wrong."""
        texts = set(captions)
        if self.settings.plain:
            texts = {text for text in map(without_guesses, texts) if not has_guesses(text)}
        if self.cues:
            texts |= set(map(without_sex_or_age, texts))
        return texts - {""}

    def _rewards(self) -> Iterator[Tensor]:
        """Yield the candidates' rewards on every clip, a block (candidates, clips) at a time."""
        judges = [
            Judge(
                [s.captions for s in part], self.settings.camera if data.camera else self.settings
            )
            for data, part in self.data.parts
        ]
        for start in tqdm(range(0, len(self.candidates), _CAPTIONS_A_BLOCK), "rewards", delay=1):
            block = self.candidates[start : start + _CAPTIONS_A_BLOCK]
            rewards = np.concatenate([judge.rewards(block) for judge in judges], axis=1)
            yield torch.from_numpy(rewards).to(current_device())
