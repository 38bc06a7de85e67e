"""Serves a changing batch of requests through one gated convolution, as in LFM2, with a pool of states.

Prompts go in chunks. Then each request decodes a token and some drafts at a time, and the wrong drafts are
rejected. Every call has the same shapes, so on a GPU it could be captured once and replayed.
"""

import itertools
import random
from dataclasses import dataclass, field

import torch

from halotile.torch import causal_conv1d_update, packed_causal_conv1d

CHANNELS, TAPS, SLOTS = 64, 4, 4
CHUNK, BUDGET, DRAFTS = 7, 16, 3  # Tokens of a prompt in one step, of all prompts, and guesses in one step.
NO_SLOT = -1


@dataclass
class Request:
    tokens: torch.Tensor  # (length, 3 * CHANNELS): the layer's projections, which stand in for a model.
    prompt: int  # So many are known at once. The rest come by decoding.
    slot: int = NO_SLOT
    accepted: int = 1  # Of its last decoding step.
    outputs: list[torch.Tensor] = field(default_factory=list)  # One for each token that is done.

    @property
    def done(self):
        return len(self.outputs)


class Engine:
    def __init__(self, weight, seed=0):
        self.weight, self.draw, self.rejected = weight, random.Random(seed), 0
        # Channels are adjacent. A slot is never cleared, since a new request doesn't read it.
        self.pool = weight.new_full((SLOTS, TAPS - 1 + DRAFTS, CHANNELS), torch.nan).transpose(1, 2)

    def serve(self, requests):
        waiting, running, free = list(requests), [], list(range(SLOTS))
        while waiting or running:
            if waiting and free:
                running.append(waiting.pop(0))
                running[-1].slot = free.pop()
            self.decode([request for request in running if request.done >= request.prompt])
            self.prefill([request for request in running if request.done < request.prompt])
            free += [request.slot for request in running if request.done == len(request.tokens)]
            running = [request for request in running if request.done < len(request.tokens)]

    def prefill(self, requests):
        packed, starts = self.weight.new_zeros(BUDGET, 3 * CHANNELS), [0]
        for request in requests:
            count = min(CHUNK, request.prompt - request.done, BUDGET - starts[-1])  # It may be 0.
            packed[starts[-1] :][:count] = request.tokens[request.done :][:count]
            starts.append(starts[-1] + count)
        input_gate, output_gate, x = packed.chunk(3, 1)
        y = packed_causal_conv1d(
            x,
            self.weight,
            cu_seqlens=self.padded(starts, starts[-1], SLOTS + 1),
            layout="BLD",
            state_pool=self.pool,
            state_indices=self.padded([request.slot for request in requests], NO_SLOT),
            has_initial_state=self.padded([request.done > 0 for request in requests], False),
            input_gate=input_gate,
            output_gate=output_gate,
        )
        for request, (start, end) in zip(requests, itertools.pairwise(starts), strict=True):
            request.outputs += y[start:end]

    def decode(self, requests):
        # Noise stands for wrong drafts. The first token of a step is never a guess.
        guesses, right = torch.randn(SLOTS, 1 + DRAFTS, 3 * CHANNELS).to(self.weight), []
        for row, request in enumerate(requests):
            right.append(min(1 + self.draw.randint(0, DRAFTS), len(request.tokens) - request.done))
            guesses[row, : right[row]] = request.tokens[request.done :][: right[row]]
        input_gate, output_gate, x = guesses.transpose(1, 2).chunk(3, 1)
        y = causal_conv1d_update(
            x,
            self.pool,
            self.weight,
            conv_state_indices=self.padded([request.slot for request in requests], NO_SLOT),
            num_accepted_tokens=self.padded([request.accepted for request in requests], 1),
            input_gate=input_gate,
            output_gate=output_gate,
        )
        for row, request in enumerate(requests):
            request.accepted = right[row]  # The next step's history starts by this; nothing is rolled back.
            request.outputs += y[row].T[: right[row]]
            self.rejected += 1 + DRAFTS - right[row]

    def padded(self, values, filler, length=SLOTS):
        return torch.tensor(values + [filler] * (length - len(values)), device=self.weight.device)


def make_requests(count, like, seed=0):
    draw = random.Random(seed)
    prompts = [draw.choice([1, 2, 5, 9, 23, 30]) for _ in range(count)]
    return [Request(torch.randn(n + draw.randint(0, 12), 3 * CHANNELS).to(like), n) for n in prompts]


def alone(request, weight):
    """A request's own plain convolution, in float64."""
    input_gate, output_gate, x = request.tokens.double().T.chunk(3)
    padded = torch.nn.functional.pad(input_gate * x, (TAPS - 1, 0))
    return (output_gate * torch.nn.functional.conv1d(padded, weight.double()[:, None], groups=CHANNELS)).T


if __name__ == "__main__":
    torch.manual_seed(0)
    weight = torch.randn(CHANNELS, TAPS, device="cuda" if torch.cuda.is_available() else "cpu")
    engine, requests = Engine(weight), make_requests(20, weight)
    engine.serve(requests)
    error = max((torch.stack(request.outputs) - alone(request, weight)).abs().max() for request in requests)
    print(f"{len(requests)} requests, {engine.rejected} rejected drafts, largest error {error:.1e}")
