"""The plan that a GPU would get, with no arrays and no GPU."""

from halotile.runtime.plans import Plan
from halotile.runtime.view import Spec


def dense(shape, dtype):
    return Spec(tuple(shape), dtype).dense(0)


def plan_for(gpu, primitive, options, *forms):
    forms = [*forms, *[None] * (len(primitive.inputs) - len(forms))]
    specs = primitive.shapes(options, [form and form.spec for form in forms])
    orders = primitive.orders(options, forms, specs)
    plan = Plan(gpu)
    results = [spec and spec.dense(0, order) for spec, order in zip(specs, orders, strict=True)]
    primitive.plan(plan, options, forms, results)
    return plan
