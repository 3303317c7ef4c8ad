"""Which of many captions agree with some cues."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from edgecap.runtime.model.grounding import Cues, Grounding
from edgecap.runtime.model.vocabulary import split_words
from edgecap.training.hardware import current_device


class Agreement:
    """Applies the search's rules to all the captions at once."""

    def __init__(self, grounding: Grounding, captions: Sequence[str]) -> None:
        self._grounding, self._known = grounding, dict[Cues, Tensor]()
        uses = [grounding.words.intersection(split_words(caption)) for caption in captions]
        self._words = sorted(frozenset().union(*uses))
        columns = {word: column for column, word in enumerate(self._words)}
        places = np.array([(r, columns[w]) for r, own in enumerate(uses) for w in own], int)
        self._uses = sparse.csr_array(
            (np.ones(len(places)), places.reshape(-1, 2).T), (len(captions), len(columns))
        )

    def __call__(self, cues: Cues) -> Tensor:
        """Return whether each caption names what it must, and nothing that it may not."""
        if cues not in self._known:
            grounding, lead = self._grounding, self._grounding.lead(cues)
            fits = self._uses @ np.array([not grounding.allows(cues, w) for w in self._words]) == 0
            if lead:
                fits &= self._uses @ np.array([grounding.names(lead, w) for w in self._words]) > 0
            self._known[cues] = torch.from_numpy(fits).to(current_device())
        return self._known[cues]
