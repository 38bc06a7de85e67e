"""The benchmark of gates and long filters, at small sizes. Nothing is timed."""

import pytest
import torch

from halotile.bench import sequences, suite, timing
from halotile.bench.model import WrongResultError
from halotile.bench.sequences import Block

BLOCKS = [Block(2, 9, 20, dtype="float32"), Block(2, 9, 20, gated_taps=3, dtype="float32")]


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(timing, "time_wall", lambda call: 1.0)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    torch.manual_seed(0)


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize("block", BLOCKS, ids=["long", "gated"])
def test_halotile_and_the_peer_are_checked(block, is_trained, monkeypatch):
    result = sequences.measure_cpu(block, is_trained, True)
    assert (len(result.peers), result.skipped) == (1, {})
    assert not sequences.measure_cpu(block, is_trained, False).peers

    right = Block.by_halotile
    monkeypatch.setattr(Block, "by_halotile", lambda self, weight, *rest: right(self, weight.flip(1), *rest))
    with pytest.raises(WrongResultError):
        sequences.measure_cpu(block, is_trained, False)


def test_no_peers_reaches_every_row():
    assert {row.measure.args[-1] for _, row in suite.select("sequences", [], with_peers=False)} == {False}
