"""CPU correlations that invite a slow road: a tiny call, a few lags, loud integers and decaying sound.

But for the tiny call, a row's floor is halotile's own time on an easier job of the same size.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import halotile as ht
from halotile.bench import timing
from halotile.bench.model import Result, Row, Target, checked_error

_TOLERANCE = 1e-5
_TINY_REPEATS = 100  # In one sample, so that the clock's own time is lost in it.


class _Pair(NamedTuple):
    hard: timing.Call
    easy: timing.Call
    expected: Any  # Of the hard call, in float64.
    tolerance: float = _TOLERANCE


def _noise(*lengths: int) -> list[Any]:
    generator = np.random.default_rng(0)
    return [generator.standard_normal(length, np.float32) for length in lengths]


def _few_lags() -> _Pair:
    a, b = _noise(2_000_000, 2_000_000)
    hard, easy = (functools.partial(ht.signal.correlate, a, b, lags=(-most, most)) for most in (5, 3))
    return _Pair(hard, easy, np.correlate(np.pad(a.astype(float), 5), b.astype(float)))


def _loud_audio() -> _Pair:
    from scipy import signal

    a, b = np.random.default_rng(0).integers(-30_000, 30_000, (2, 100_000), np.int16)
    # The parts' sums are small enough for a float64 FFT to round to them exactly.
    high, low = (signal.fftconvolve(part.astype(float), b[::-1].astype(float)) for part in np.divmod(a, 256))
    expected = 256 * high.round() + low.round()
    hard = functools.partial(ht.signal.correlate, a, b)
    return _Pair(hard, functools.partial(hard, dtype="float64"), expected, 0.5 / abs(expected).max())


def _decaying_audio() -> _Pair:
    from scipy import signal

    noise, room = _noise(480_000, 2048)
    drums = (noise * np.exp(-(np.arange(len(noise)) % 24_000) / 1500)).astype(np.float32)
    hard, easy = (functools.partial(ht.signal.convolve, sound, room) for sound in (drums, noise))
    return _Pair(hard, easy, signal.fftconvolve(drums.astype(float), room.astype(float)))


_PAIRS: dict[str, tuple[str, Callable[[], _Pair], float]] = {
    "few-lags": ("11 lags of two signals of 2,000,000, over 7 lags", _few_lags, 6),
    "loud-audio": ("two int16 signals of 100,000, exactly, over the same in float64", _loud_audio, 10),
    "decaying-audio": ("480,000 samples of drums by 2,048 taps, over noise", _decaying_audio, 3),
}


def rows(with_peers: bool) -> Iterator[Row]:
    tiny = functools.partial(_measure_tiny, with_peers)
    yield Row("cpu-tiny", "signal.convolve: 256 samples by 16 taps", "cpu", Target(1, "peer"), tiny)
    for name, (description, make, ratio) in _PAIRS.items():
        yield Row(f"cpu-{name}", description, "cpu", Target(ratio), functools.partial(_measure_pair, make))


def _measure_pair(make: Callable[[], _Pair]) -> Result:
    pair = make()
    error = checked_error("halotile", pair.hard(), pair.expected, pair.tolerance)
    pair.easy()
    return Result(timing.time_wall(pair.hard), timing.time_wall(pair.easy), error=error)


def _measure_tiny(with_peers: bool) -> Result:
    from scipy import signal

    x, h = _noise(256, 16)

    def time(convolve: Callable[[Any, Any], Any]) -> float:
        return timing.time_wall(lambda: [convolve(x, h) for _ in range(_TINY_REPEATS)]) / _TINY_REPEATS

    error = checked_error("halotile", ht.signal.convolve(x, h), np.convolve(x.astype(float), h), _TOLERANCE)
    peers = {"SciPy": time(signal.convolve)} if with_peers else {}
    return Result(time(ht.signal.convolve), error=error, peers=peers)
