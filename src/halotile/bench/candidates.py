"""Whether each depthwise row's plan chose well. The peers are the candidates that it passed over."""

import functools
from collections.abc import Iterator

import halotile as ht
from halotile.bench import depthwise, timing
from halotile.bench.depthwise_peers import Layer
from halotile.bench.model import Result, Row, Target
from halotile.runtime.plans import preferring

_AS_GOOD = Target(0.97, "peer")  # Repeated timings differ by less.


def rows() -> Iterator[Row]:
    for name, (layer, _) in depthwise.GPU_LAYERS.items():
        yield Row(f"choice-{name}", str(layer), "gpu", _AS_GOOD, functools.partial(measure, layer))


def measure(layer: Layer) -> Result:
    inputs, weight, bias = depthwise.gpu_operands(layer)
    calls = [functools.partial(ht.depthwise_conv1d, x, weight, bias, **layer.options) for x in inputs]
    (choice,), times = ht.explain(calls[0]).choices, {}
    for name in choice.estimates:
        with preferring(name):
            depthwise.check(layer, calls[0](), inputs[0], weight, bias)
            times[name] = timing.time_graph(calls)
    return Result(times.pop(choice.chosen), peers=times)
