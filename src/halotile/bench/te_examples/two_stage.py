"""C = 2.17 * (3.14 * A) in two stages: a schedule that is refused, its two repairs, and a fast one."""

import numpy as np

import halotile as ht
from halotile import te


def stages(size: int) -> tuple[te.Schedule, te.Tensor, te.Tensor, te.Tensor]:
    A = te.placeholder((size, size), name="A")
    B = te.compute((size, size), lambda i, j: A[i, j] * 3.14, name="B")
    C = te.compute((size, size), lambda i, j: 2.17 * B[i, j], name="C")
    return te.create_schedule(C.op), A, B, C


def tiled(size: int, scope: str = "local", bind_b: bool = True) -> te.Function:
    """Both stages in tiles of 64 x 64. As it stands, B is private to a thread, yet spread over the block."""
    s, A, B, C = stages(size)
    loops = {}
    for stage in (B, C):
        block_i, block_j, i, j = s[stage].tile(stage.op.axis[0], stage.op.axis[1], 64, 64)
        loops[stage] = (block_i, block_j, *s[stage].tile(i, j, 32, 32)[:3])
    tags = ("blockIdx.y", "blockIdx.x", "threadIdx.z", "threadIdx.y", "threadIdx.x")
    for loop, tag in zip(loops[C], tags, strict=True):
        s[C].bind(loop, te.thread_axis(tag))
    s[B].set_scope(scope)
    s[B].compute_at(s[C], loops[C][-1])
    for loop, tag in zip(loops[B][2:], tags[2:], strict=True) if bind_b else ():
        s[B].bind(loop, te.thread_axis(tag))
    return te.build(s, [A, C], target="cuda", name="scale")


def build(size: int) -> te.Function:
    """Neighbouring threads take neighbouring 16-byte vectors, and B never leaves their registers."""
    s, A, B, C = stages(size)
    rest, lanes = s[C].split(s[C].fuse(*C.op.axis), 4)
    block, thread = s[C].split(rest, 256)
    s[C].bind(block, te.thread_axis("blockIdx.x"))
    s[C].bind(thread, te.thread_axis("threadIdx.x"))
    s[C].vectorize(lanes)
    s[B].compute_inline()
    return te.build(s, [A, C], target="cuda", name="scale")


if __name__ == "__main__":
    try:
        tiled(1024)
    except ht.ScheduleError as error:
        print(f"Refused: {error}\n")
    a = np.random.default_rng(0).random((128, 128), np.float32)
    for name, function in {
        "no binds": tiled(128, bind_b=False),
        "shared": tiled(128, "shared"),
        "fast": build(128),
    }.items():
        c = np.full_like(a, np.nan)
        with ht.emulate():  # With a GPU, pass torch or CuPy arrays instead.
            function(a, c)
        print(f"{name}: the largest error is {abs(c - 3.14 * 2.17 * a.astype(float)).max():.1e}")
    print(f"\n{function.source}")
