"""A transpose through shared memory, so that both the reads and the writes are coalesced."""

from halotile import te

TILE, ROWS = 64, 8  # A block of TILE x ROWS threads moves TILE x TILE elements.


def build(size: int) -> te.Function:
    A = te.placeholder((size, size), name="A")
    B = te.compute((size, size), lambda i, j: A[j, i], name="B")
    s = te.create_schedule(B.op)
    tile = s.cache_read(A, "shared", [B])
    block_i, block_j, i, j = s[B].tile(B.op.axis[0], B.op.axis[1], TILE, TILE)
    s[B].bind(block_i, te.thread_axis("blockIdx.y"))
    s[B].bind(block_j, te.thread_axis("blockIdx.x"))
    s[tile].compute_at(s[B], block_j)
    s[tile].storage_align(tile.op.axis[0], 32, 1)  # A column then lies across all banks.
    for stage, (row, column) in ((B, (i, j)), (tile, tile.op.axis)):
        step, own_row = s[stage].split(row, ROWS)
        s[stage].unroll(step)
        s[stage].bind(own_row, te.thread_axis("threadIdx.y"))
        s[stage].bind(column, te.thread_axis("threadIdx.x"))
    return te.build(s, [A, B], target="cuda", name="transpose")


if __name__ == "__main__":
    print(build(8192).source)
