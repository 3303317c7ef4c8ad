"""The reward's parts. Its training run is tested with the backbone's, in test_recipe.py."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgecap.runtime.vocabulary import SPECIAL_TOKENS, Vocabulary
from edgecap.training.consensus import Consensus
from edgecap.training.data.samples import Sample
from edgecap.training.findable import ClipIndex, findable
from edgecap.training.metrics import cider
from edgecap.training.networks.univl import CaptionNet, NetConfig
from edgecap.training.rollout import sample_captions
from edgecap.training.tasks.reward import Judge, is_ungrammatical

sentences = st.lists(
    st.sampled_from(["a", "cat", "dog", "on", "mat", "runs"]), min_size=1, max_size=9
).map(" ".join)


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=4)), min_size=2))
def test_the_fast_cider_equals_pycocoevalcaps(clips):
    captions, references = zip(*clips, strict=True)
    consensus = Consensus(references)
    scores = [consensus.score(caption, clip) for clip, caption in enumerate(captions)]
    assert 100 * np.mean(scores) == pytest.approx(cider(captions, references), abs=1e-6)


def test_a_caption_ranks_its_clip_by_the_words_that_set_it_apart():
    index = ClipIndex([["a cat"], ["a dog"], ["a dog and a ball"], ["a car"]])
    shares = index.rank_shares(["cat", "dog", "a", "zebra"], [0, 2, 0, 0])
    assert shares.tolist() == [0.25, 0.5, 1, 1]


def test_a_constant_caption_is_findable_by_chance_alone():
    references = [[f"a thing{clip}"] for clip in range(40)]
    assert findable([group[0] for group in references], references) == 100
    assert findable(["a thing0"] * 40, references) == 2.5


def test_specific_finished_captions_earn_the_most():
    samples = [Sample((Path(f"{n}.jpg"),), (f"a man holds thing{n} up",)) for n in range(40)]
    captions = ["a man holds thing0", "a man holds", "a man holds a"]
    specific, generic, dangling = Judge(samples, 0.5).rewards(captions, [samples[0]] * 3)
    assert specific > generic > dangling


@pytest.mark.parametrize(
    ("caption", "broken"),
    [
        ("there is a man is talking", True),
        ("there are two dogs are running", True),
        ("a man is talking to", True),
        ("there is a man talking", False),
        ("there is a man who is talking", False),
        ("there is a car and it is red", False),
    ],
)
def test_bad_grammar_is_told_from_good(caption, broken):
    assert is_ungrammatical(caption) == broken


def test_matching_a_lone_reference_exactly_earns_a_bounded_reward():
    samples = [Sample((Path(f"{n}.jpg"),), (f"a{n} b{n} c{n} d{n}",)) for n in range(40)]
    assert Judge(samples, 0).rewards(["a0 b0 c0 d0"], samples[:1]) == [3]


def test_a_guess_costs_more_than_a_needless_article():
    samples = [Sample((Path(f"{n}.jpg"),), (f"thing{n}",)) for n in range(40)]
    guess, padded = Judge(samples, 0.5).rewards(["zebra thing0", "the thing0"], [samples[0]] * 2)
    assert padded - guess == pytest.approx(0.06)


def test_cold_sampling_follows_the_full_decoder_and_repeats_no_word():
    torch.manual_seed(0)
    vocabulary = Vocabulary([*SPECIAL_TOKENS, *(f"word{n}" for n in range(30))])
    net = CaptionNet(NetConfig(width=16, feature_width=8, max_words=6), vocabulary).eval()
    memory = net.encode(torch.tensor([[2, 3]] * 3), torch.randn(3, 4, 8))[2]
    tokens = sample_captions(net, memory, each=2, temperature=1e-5)
    logits = net.logits(net.decode(tokens[:, :-1], memory))
    for row, scores in zip(tokens.tolist(), logits, strict=True):
        for at, word in enumerate(row[1:]):
            if word not in (vocabulary.end, vocabulary.pad):
                unused = [w for w in range(5, len(vocabulary)) if w not in row[: at + 1]]
                assert word == max(unused, key=scores[at].__getitem__)
