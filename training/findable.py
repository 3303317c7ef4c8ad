"""Whether a caption, used as a search query, finds its own clip. Generic captions do not."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from edgecap.runtime.arrays import Array
from edgecap.runtime.sampling import spread
from edgecap.runtime.vocabulary import split_words

TOP_SHARE = 0.05  # a caption is findable when its clip ranks within this share of all clips
_QUERIES_A_BATCH = 256


class ClipIndex:
    """A TF-IDF index of clips by their reference captions.

    `rivals` caps how many clips each query is ranked against, trading exactness for time.
    """

    def __init__(self, references: Sequence[Sequence[str]], rivals: int | None = None) -> None:
        documents = [Counter(split_words(" ".join(group))) for group in references]
        frequency = Counter(word for document in documents for word in document)
        self._columns = {word: column for column, word in enumerate(frequency)}
        self._idf = np.log(len(documents) / np.array(list(frequency.values())))
        table = self._matrix(documents).log1p().multiply(self._idf).tocsr()
        norms = np.sqrt(table.multiply(table).sum(axis=1)).clip(min=1e-12)
        self._table = table.multiply(1 / norms[:, None]).tocsr()
        self._rivals = self._table[spread(len(documents), rivals or len(documents))].T.tocsr()

    def rank_shares(self, captions: Sequence[str], clips: Sequence[int]) -> Array:
        """Return the share of clips that match each caption at least as well as its own."""
        words = [Counter(set(split_words(caption))) for caption in captions]
        queries = self._matrix(words).multiply(self._idf).tocsr()
        own = queries.multiply(self._table[list(clips)]).sum(axis=1)
        shares = []
        for start in range(0, len(captions), _QUERIES_A_BATCH):
            batch = slice(start, start + _QUERIES_A_BATCH)
            matches = (queries[batch] @ self._rivals).toarray()
            shares.append((matches >= own[batch, None] - 1e-9).mean(axis=1))
        return np.concatenate(shares)

    def _matrix(self, documents: Sequence[Counter[str]]) -> sparse.csr_array:
        entries = [
            (row, self._columns[word], count)
            for row, document in enumerate(documents)
            for word, count in document.items()
            if word in self._columns
        ]
        rows, columns, counts = np.array(entries, int).reshape(-1, 3).T
        shape = len(documents), len(self._columns)
        return sparse.csr_array((counts.astype(float), (rows, columns)), shape)


def findable(captions: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Return the percentage of captions that are findable."""
    shares = ClipIndex(references).rank_shares(captions, range(len(captions)))
    return float(100 * np.mean(shares <= TOP_SHARE))
