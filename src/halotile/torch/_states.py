"""Two ways to turn a convolution with initial states into plain ones."""

from typing import Any

import torch
from torch import Tensor

from halotile.torch._layout import like


class Joined:
    """Each state put in front of its sequence, which leaves a causal convolution with ids and no states."""

    def __init__(
        self, x: Tensor, ids: Tensor | None, states: Tensor | None, starts: Tensor | None, reach: int
    ) -> None:
        self.x, self.ids = x, ids
        self._tokens: Any = slice(None)
        self._slots: Any = None
        if states is None:
            return
        wide = torch.promote_types(x.dtype, states.dtype)
        if starts is None or ids is None:
            self._tokens, self._slots = slice(reach, None), slice(reach)
            self.x = like(x, *x.shape[:2], reach + x.shape[2]).to(wide)
            self.x[..., self._slots] = states
            self.ids = None if ids is None else torch.cat([ids[:, :1].expand(-1, reach), ids], 1)
        else:
            count, length = len(states), x.shape[2]
            firsts, tokens = (
                starts[:-1].clamp(0, length).cummax(0).values,
                torch.arange(length, device=x.device),
            )
            own = torch.arange(count, device=x.device)[:, None]
            self._slots = firsts[:, None] + own * reach + torch.arange(reach, device=x.device)
            self._tokens = tokens + torch.searchsorted(firsts, tokens, right=True) * reach
            self.x = like(x, *x.shape[:2], length + count * reach).to(wide)
            self.x[0][:, self._slots] = states.transpose(0, 1).to(wide)
            self.ids = ids.new_empty(1, self.x.shape[2])
            self.ids[0, self._slots], self.ids[0, self._tokens] = own.to(ids.dtype), ids[0]
        self.x[..., self._tokens] = x.to(wide)

    def outputs(self, joined: Tensor) -> Tensor:
        return joined[..., self._tokens]

    def states(self, joined: Tensor) -> Tensor:
        return (
            joined[..., self._slots]
            if isinstance(self._slots, slice)
            else joined[0][:, self._slots].transpose(0, 1)
        )

    def spread(self, dy: Tensor) -> Tensor:
        joined = like(self.x).zero_()
        joined[..., self._tokens] = dy.to(joined.dtype)
        return joined


class Heads:
    """The first ``2 * reach`` tokens of each sequence, as a batch.

    No later token's gradient feels a state.
    """

    def __init__(self, ids: Tensor | None, starts: Tensor | None, reach: int) -> None:
        self._reach, self._tokens = reach, None
        self.ids = None if ids is None else ids[:, : 2 * reach]
        if starts is not None and ids is not None:
            self._all_ids, self._firsts = ids[0], starts[:-1].clamp(0, ids.shape[1])
            tokens = self._firsts[:, None] + torch.arange(2 * reach, device=ids.device)
            self._tokens = tokens.clamp(max=ids.shape[1] - 1)
            is_own = self._all_ids[self._tokens] == torch.arange(len(tokens), device=ids.device)[:, None]
            self.ids = (is_own & (tokens == self._tokens)).int() - 1

    def of(self, whole: Tensor) -> Tensor:
        if self._tokens is None:
            return whole[..., : 2 * self._reach]
        return whole[0].T[self._tokens].transpose(1, 2)

    def put_back(self, heads: Tensor, whole: Tensor) -> None:
        """Writes each head's first ``reach`` tokens."""
        if self._tokens is None:
            whole[..., : self._reach] = heads[..., : self._reach]
            return
        # A short sequence's slots run into its neighbour. Each takes its true owner's value, so all agree.
        tokens, rows = self._tokens[:, : self._reach].flatten(), whole[0].T
        owners = self._all_ids[tokens].long()
        places = tokens - self._firsts[owners]
        is_head = (owners >= 0) & (places >= 0) & (places < self._reach)
        rows[tokens] = heads[owners, :, places.where(is_head, 0)].where(is_head[:, None], rows[tokens])
