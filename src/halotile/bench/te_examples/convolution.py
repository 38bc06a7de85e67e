"""A 2-D convolution of an image of any size. Each block stages its tile and halo in shared memory."""

from halotile import te


def build(taps: int = 5) -> te.Function:
    height, width, radius = te.var("height"), te.var("width"), taps // 2
    image = te.placeholder((height, width), name="image")
    weight = te.placeholder((taps, taps), name="weight")

    def pixel_or_zero(y: te.Expr, x: te.Expr) -> te.Expr:
        inside = te.all(y >= radius, y < height + radius, x >= radius, x < width + radius)
        return te.if_then_else(inside, image[y - radius, x - radius], 0)

    padded = te.compute((height + taps - 1, width + taps - 1), pixel_or_zero, name="padded")
    dy, dx = te.reduce_axis((0, taps), "dy"), te.reduce_axis((0, taps), "dx")
    out = te.compute(
        (height, width),
        lambda y, x: te.sum(padded[y + dy, x + dx] * weight[dy, dx], axis=[dy, dx]),
        name="out",
    )

    s = te.create_schedule(out.op)
    thread_y, thread_x = te.thread_axis("threadIdx.y"), te.thread_axis("threadIdx.x")
    block_y, block_x, y, x = s[out].tile(out.op.axis[0], out.op.axis[1], 8, 32)
    for loop, axis in (
        (block_y, te.thread_axis("blockIdx.y")),
        (block_x, te.thread_axis("blockIdx.x")),
        (y, thread_y),
        (x, thread_x),
    ):
        s[out].bind(loop, axis)
    s[out].unroll(dy)
    s[out].unroll(dx)
    s[padded].set_scope("shared")
    s[padded].compute_at(s[out], block_x)
    *_, y, x = s[padded].tile(padded.op.axis[0], padded.op.axis[1], 8, 32)
    s[padded].bind(y, thread_y)
    s[padded].bind(x, thread_x)
    return te.build(s, [image, weight, out], target="cuda", name="convolve")


if __name__ == "__main__":
    print(build().source)
