"""Caption scores, from 0 to 100 (CIDEr can pass 100)."""

from collections.abc import Sequence

from pycocoevalcap.cider.cider import Cider

from edgecap.runtime.vocabulary import split_words

References = Sequence[Sequence[str]]


def cider(captions: Sequence[str], references: References) -> float:
    """Return CIDEr-D, with word frequencies taken from `references`."""
    return 100 * float(Cider().compute_score(*_tokenised(captions, references))[0])


def _tokenised(
    captions: Sequence[str], references: References
) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    """Return the references and the captions as pycocoevalcap takes them."""

    def table(groups: References) -> dict[int, list[str]]:
        return {i: [" ".join(split_words(t)) for t in group] for i, group in enumerate(groups)}

    return table(references), table([[caption] for caption in captions])
