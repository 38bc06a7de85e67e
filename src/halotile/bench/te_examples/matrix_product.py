"""A float32 matrix product: 128 x 128 outputs a block, 8 x 8 a thread, both operands through shared
memory.
"""

from halotile import te

TILE, DEPTH = 128, 32


def build(size: int) -> te.Function:
    A, B = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
    k = te.reduce_axis((0, size), "k")
    C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    tiles = [s.cache_read(operand, "shared", [C]) for operand in (A, B)]
    thread_y, thread_x = te.thread_axis("threadIdx.y"), te.thread_axis("threadIdx.x")

    # A thread's outputs are spread over the tile, so that a warp reads shared memory without bank conflicts.
    block_i, block_j, i, j = s[C].tile(C.op.axis[0], C.op.axis[1], TILE, TILE)
    row, own_i = s[C].split(i, 16)
    j, lanes = s[C].split(j, 4)
    column, own_j = s[C].split(j, 16)
    slab, step = s[C].split(k, DEPTH)
    s[C].reorder(block_i, block_j, own_i, own_j, slab, step, row, column, lanes)
    s[C].bind(block_i, te.thread_axis("blockIdx.y"))
    s[C].bind(block_j, te.thread_axis("blockIdx.x"))
    s[C].bind(own_i, thread_y)
    s[C].bind(own_j, thread_x)
    for loop in (step, row, column):
        s[C].unroll(loop)
    s[C].vectorize(lanes)

    s[tiles[0]].storage_align(tiles[0].op.axis[0], 32, 4)
    for tile in tiles:
        s[tile].compute_at(s[C], slab)
        rest, lanes = s[tile].split(s[tile].fuse(*tile.op.axis), 4)
        rest, own_j = s[tile].split(rest, 16)
        rest, own_i = s[tile].split(rest, 16)
        s[tile].unroll(rest)
        s[tile].bind(own_i, thread_y)
        s[tile].bind(own_j, thread_x)
        s[tile].vectorize(lanes)
    return te.build(s, [A, B, C], target="cuda", name="product")


if __name__ == "__main__":
    print(build(4096).source)
