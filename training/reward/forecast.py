"""Forecast what each of many captions would score on a clip, from its features alone.

This is kernel ridge regression in Nyström's form. From a few thousand clips, it carries over to
new ones better than a network that is rewarded on them directly.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

_RIDGE = 0.4
_THEMES = 512
_NEIGHBOURS = 100
_JITTER = 1e-3  # lets two landmarks be the same picture


class Forecast:
    """Fitted to clips (clips, frames, width), each with a `trust` from 0 to 1.

    Clips are compared with the `landmarks`, a few thousand of them. `scores` yields the captions'
    scores a block (captions, clips) at a time, as all of them at once could fill the memory.
    """

    def __init__(
        self,
        clips: Tensor,
        trust: Tensor,
        landmarks: Tensor,
        scores: Iterable[Tensor],
        sharpness: float = 1,
    ) -> None:
        self._sharpness = sharpness
        self._centre = _pool(landmarks).mean(dim=0)
        self._offsets = _pool(landmarks) - self._centre
        self._landmarks = F.normalize(self._offsets)
        identity = torch.eye(len(landmarks), device=landmarks.device)
        factor = torch.linalg.cholesky(self._likeness(landmarks) + _JITTER * identity)
        whitening = torch.linalg.solve_triangular(factor, identity, upper=False).T
        basis = self._likeness(clips) @ whitening
        weighted = basis.T * trust
        fit = torch.linalg.solve(weighted @ basis + _RIDGE * identity, weighted).T
        means, slopes = [], []
        for block in scores:
            means.append(block @ trust / trust.sum())
            slopes.append((block - means[-1][:, None]) @ fit)
        self._means, table = torch.cat(means), torch.cat(slopes)
        # Similar captions score alike, so a few hundred themes stand for them all.
        themes = min(math.ceil(_THEMES * sharpness), *table.shape)
        self._themes = torch.svd_lowrank(table @ factor.T, themes)[0]
        self._weights = whitening @ (table.T @ self._themes)

    def __call__(self, clips: Tensor) -> Tensor:
        """Return the expected scores (clips, captions)."""
        return F.linear(self._likeness(clips) @ self._weights, self._themes, self._means)

    def vary(self, clips: Tensor, amount: float) -> Tensor:
        """Return made-up clips, moved at random in the ways that the nearby landmarks differ.

        Plain noise would give features that no picture has, and drown the faint ones.
        """
        nearby = self._likeness(clips).topk(min(_NEIGHBOURS, len(self._landmarks))).indices
        drawn = nearby.gather(1, torch.randint(nearby.shape[1], (len(clips), 4)).to(nearby))
        offsets = self._offsets[drawn]  # (clips, 4, width)
        moves = (offsets[:, :2] - offsets[:, 2:]).mean(dim=1, keepdim=True)
        return F.normalize(clips, dim=2) + amount * moves

    def _likeness(self, clips: Tensor) -> Tensor:
        cosines = F.normalize(_pool(clips) - self._centre) @ self._landmarks.T
        return (self._sharpness * (cosines - 1)).exp()


def _pool(clips: Tensor) -> Tensor:
    return F.normalize(clips, dim=2).mean(dim=1)
