"""Fine-tune on the scores of the model's own captions (self-critical training).

Cross-entropy makes beam search favour the safest sentence. Rewarding CIDEr and findability
together moves the model towards captions that are right and specific, at no cost on the device.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgecap.runtime.arrays import Array
from edgecap.runtime.vocabulary import FUNCTION_WORDS, content_words, split_words
from edgecap.training.checkpoint import load_checkpoint
from edgecap.training.config import CaptionerStage, DataSet, RunConfig
from edgecap.training.consensus import Consensus
from edgecap.training.data.batches import text_inputs, token_batch
from edgecap.training.data.mixture import Row
from edgecap.training.data.samples import Sample
from edgecap.training.findable import TOP_SHARE, ClipIndex
from edgecap.training.rollout import sample_captions, spell
from edgecap.training.tasks.caption import CaptionTask

_RIVALS = 1000
_TEMPERATURE = 0.6  # explore near what beam search would say, not in the tail
# Matching a lone reference word for word scores 10, which would drown out every other clip.
_TOP_CIDER = 3.0
_GRAMMAR_COST = 0.5  # CIDEr pays for "a man is talking to a"; readers do not
_TWO_VERBS = re.compile(r"^there (is|are) (?!.*\b(who|that|and)\b).* (is|are) ")  # MSR-VTT's habit
_GUESS_COST = 0.06  # for each content word that no reference has; findable pays for guessing


def is_ungrammatical(caption: str) -> bool:
    """Return whether a caption is unfinished, or is of the form "there is a man is talking"."""
    return caption.split()[-1] in FUNCTION_WORDS or bool(_TWO_VERBS.match(caption))


class Judge:
    """Rewards captions for the samples of one data set."""

    def __init__(self, samples: Sequence[Sample], findable_weight: float) -> None:
        references = [sample.captions for sample in samples]
        self._clips = {sample: clip for clip, sample in enumerate(samples)}
        self._consensus = Consensus(references)
        self._index = ClipIndex(references, _RIVALS)
        self._words = [set(split_words(" ".join(group))) for group in references]
        self._findable_weight = findable_weight

    def rewards(self, captions: Sequence[str], samples: Sequence[Sample]) -> Array:
        """Return CIDEr, plus a smooth form of findable, less costs for guesses and bad grammar."""
        clips = [self._clips[sample] for sample in samples]
        consensus = np.array(list(map(self._consensus.score, captions, clips)))
        found = 1 / (1 + (self._index.rank_shares(captions, clips) / TOP_SHARE) ** 2)
        broken = np.array([is_ungrammatical(caption) for caption in captions])
        said = zip(captions, clips, strict=True)
        guesses = np.array([len({*content_words(text)} - self._words[clip]) for text, clip in said])
        costs = _GRAMMAR_COST * broken + _GUESS_COST * guesses
        rewards: Array = consensus.clip(max=_TOP_CIDER) + self._findable_weight * found - costs
        return rewards


class RewardTask(CaptionTask):
    """Each caption is pushed up or down by how it scores beside its clip's other captions."""

    def __init__(self, config: RunConfig) -> None:
        self.settings = settings = config.reward
        stage = CaptionerStage(
            train=settings.train or config.student.train,
            sampled_frames=config.student.sampled_frames,
            feature_noise=settings.feature_noise,
        )
        super().__init__(config, stage, load_checkpoint(settings.init or config.best("distill")))
        self.start = copy.deepcopy(self.net.state_dict())
        self.judges = {data: Judge(samples, settings.findable) for data, samples in self.data.parts}

    def train(self, mode: bool = True) -> "RewardTask":
        """Keep dropout off: captions must be scored under the model that sampled them."""
        return super().train(False)

    def forward(self, rows: Sequence[Row], rng: np.random.Generator) -> dict[str, Tensor]:
        net, each = self.net, self.settings.samples
        text = token_batch(net, text_inputs(net.config, rows))
        memory = net.encode(text, self.video(rows, rng))[2]
        tokens = sample_captions(net, memory, each, _TEMPERATURE)
        rewards = self._rewards(spell(net, tokens), [row for row in rows for _ in range(each)])
        rewards = rewards.view(len(rows), each).to(tokens.device)
        advantages = (rewards - rewards.mean(dim=1, keepdim=True)).view(-1, 1)

        targets = tokens[:, 1:]
        real = targets != net.vocabulary.pad
        logits = net.logits(net.decode(tokens[:, :-1], memory)[real]).float()
        surprise = F.cross_entropy(logits / _TEMPERATURE, targets[real], reduction="none")
        policy = (advantages.expand_as(real)[real] * surprise).sum() / len(tokens)
        references = token_batch(net, self.captions(rows, rng))
        return {
            # The policy's gradient, with the value of the mean reward so that the curve shows it.
            "minus reward": policy - policy.detach() - rewards.mean(),
            "caption": self.settings.caption * self.caption_loss(references, memory)[0],
        }

    def validate(self) -> dict[str, float]:
        """Score, and offer for saving, a copy that keeps only a share of what the reward taught."""
        net = copy.deepcopy(self.net)
        for name, weight in net.state_dict().items():
            weight.lerp_(self.start[name].to(weight.device), 1 - self.settings.kept)
        # Beam search favours shorter captions than those that were sampled and rewarded.
        net.word_bias[net.vocabulary.end] -= self.settings.end_cost
        self.checkpoint.net = net
        return super().validate()

    def _rewards(self, captions: Sequence[str], rows: Sequence[Row]) -> Tensor:
        places: dict[DataSet, list[int]] = defaultdict(list)
        for place, (data, _) in enumerate(rows):
            places[data].append(place)
        rewards = np.zeros(len(rows), np.float32)
        for data, at in places.items():
            rewards[at] = self.judges[data].rewards(
                [captions[i] for i in at], [rows[i][1] for i in at]
            )
        return torch.from_numpy(rewards)
