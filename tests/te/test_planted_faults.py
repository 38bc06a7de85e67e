"""Every single fault planted in a correct loop program is caught by the proof."""

from dataclasses import replace

import pytest

import halotile as ht
from halotile import te
from halotile.te import indices, loops, nodes
from halotile.te.loops import Barrier, If, Loop, Store
from halotile.te.lowering import lower_program
from halotile.te.proof import prove


@pytest.fixture(scope="module")
def program():
    A, B, k = (
        te.placeholder((21, 19), name="A"),
        te.placeholder((19, 13), name="B"),
        te.reduce_axis((0, 19), "k"),
    )
    C = te.compute((21, 13), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    tile = s.cache_read(A, "shared", [C])
    tags = ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x")
    for loop, tag in zip(s[C].tile(*C.op.axis, 8, 8), tags, strict=True):
        s[C].bind(loop, te.thread_axis(tag))
    s[tile].compute_at(s[C], s[C].split(k, 8)[0])
    for loop, tag in zip(tile.op.axis, tags[2:], strict=True):
        s[tile].bind(loop, te.thread_axis(tag))
    return lower_program(s, [A, B, C], "cuda", "product")


def shifted(where):
    return [(*where[:n], indices.add(index, indices.ONE), *where[n + 1 :]) for n, index in enumerate(where)]


def shifted_indices(s):
    if isinstance(s, Store):
        yield from ((replace(s, where=where),) for where in shifted(s.where))
        for load in nodes.loads_in(s.value):
            for where in shifted(load.args):
                yield (replace(s, value=nodes.substitute(s.value, {load: load.value.load(where)})),)


def dropped_guards(s):
    for n in range(len(s.conditions) if isinstance(s, If) else 0):
        yield (If(s.conditions[:n] + s.conditions[n + 1 :], s.body),)


FAULTS = {
    "dropped barrier": lambda s: [()] * isinstance(s, Barrier),
    "dropped guard": dropped_guards,
    "dropped store": lambda s: [()] * isinstance(s, Store),
    "shifted index": shifted_indices,
    "guarded barrier": lambda s: [(If((nodes.compare("lt", nodes.variable("t"), indices.ONE),), (s,)),)] * isinstance(s, Barrier),
    "short loop": lambda s: [(replace(s, extent=indices.subtract(s.extent, indices.ONE)),)] if isinstance(s, Loop) else [],
    "repeated term": lambda s: [(Loop(nodes.variable("again"), nodes.constant(2), "serial", (s,)),)] * (getattr(s, "role", "") == "accumulate"),
    "changed value": lambda s: [(replace(s, value=nodes.make("neg", s.value.dtype, s.value)),)] if isinstance(s, Store) else [],
}  # fmt: skip


def with_one_fault(body, plant):
    for n, s in enumerate(body):
        inner = [(replace(s, body=changed),) for changed in with_one_fault(getattr(s, "body", ()), plant)]
        yield from (body[:n] + changed + body[n + 1 :] for changed in (*plant(s), *inner))


def test_the_program_itself_is_proved(program):
    assert prove(program, {})
    assert sum(isinstance(s, Barrier) for s in loops.statements(program.kernels[0].body)) == 2


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_caught(program, fault):
    (kernel,) = program.kernels
    bodies = list(with_one_fault(kernel.body, FAULTS[fault]))
    assert bodies
    for body in bodies:
        with pytest.raises(ht.ScheduleError):
            prove(replace(program, kernels=(replace(kernel, body=body),)), {})
