"""The kernels that a layer would launch, found with no arrays and no GPU."""

from typing import Any

from halotile.bench.census.layer import Layer
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import BACKWARD, CONVOLVE, FILTER_GRADIENT, TRANSPOSE
from halotile.primitives.primitive import Primitive
from halotile.runtime.device import Launch
from halotile.runtime.dtypes import BY_NAME
from halotile.runtime.gpus import Gpu
from halotile.runtime.plans import Plan
from halotile.runtime.sources import KernelSource
from halotile.runtime.view import Form, Spec


def plans(layer: Layer, gpu: Gpu) -> list[Plan]:
    """Forward, then backward."""
    x, y = (Spec(shape, BY_NAME[layer.dtype]).dense(0) for shape in (layer.shape, layer.output_shape))
    weight, bias = (
        Spec(shape, BY_NAME[layer.weight_dtype]).dense(0) for shape in (layer.weight_shape, (layer.filters,))
    )
    options = Options(**layer.options)
    if not layer.transposed:
        given = {"x": x, "weight": weight, "bias": bias}
        return [_plan(gpu, CONVOLVE, options, **given), _plan(gpu, BACKWARD, options, y=y, **given)]
    # The primitives name their arrays as in the convolution that a transposed layer undoes.
    if layer.fixed:
        shared = weight._replace(strides=(0, *weight.strides[1:]))
        return [
            _plan(gpu, TRANSPOSE, options, y=x, weight=shared),
            _plan(gpu, CONVOLVE, options, x=y, weight=shared),
        ]
    one_tap = Spec((layer.filters, 1, *[1] * layer.rank), bias.dtype).dense(0)  # For the bias's gradient.
    return [
        _plan(gpu, TRANSPOSE, options, y=x, weight=weight, bias=bias),
        _plan(gpu, CONVOLVE, options, x=y, weight=weight),
        _plan(gpu, FILTER_GRADIENT, options, y=x, x=y, weight=weight),
        _plan(gpu, FILTER_GRADIENT, Options(layout=layer.layout), y=y, x=y, weight=one_tap, bias=bias),
    ]


def kernels(layer: Layer, gpu: Gpu) -> list[KernelSource]:
    return [work.kernel for plan in plans(layer, gpu) for work, _ in plan.steps if isinstance(work, Launch)]


def _plan(gpu: Gpu, primitive: Primitive[Options], options: Options, **given: Form) -> Plan:
    return plan_for(gpu, primitive, options, *(given.get(name) for name in primitive.inputs))


def plan_for(gpu: Gpu, primitive: Primitive[Any], options: Any, *forms: Form | None) -> Plan:
    """For new results. Inputs at the end may be left out."""
    inputs = [*forms, *[None] * (len(primitive.inputs) - len(forms))]
    specs = primitive.shapes(options, [form.spec if form else None for form in inputs])
    orders = primitive.orders(options, inputs, specs)
    results = [spec.dense(0, order) if spec else None for spec, order in zip(specs, orders, strict=True)]
    plan = Plan(gpu)
    primitive.plan(plan, options, inputs, results)
    return plan
