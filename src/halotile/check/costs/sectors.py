"""Global requests that take more sectors than their bytes need."""

from halotile.check.costs.cost import Cost
from halotile.check.costs.readings import SECTOR, Accesses

_SHORT_RUN = 64  # Bytes. Up to here, lanes that are apart have a struct or a few elements each.


def explain(accesses: Accesses) -> Cost:
    name, requests = accesses.label.name, accesses.requests
    cause = (
        f"a warp's {'write to' if accesses.writes else 'read of'} {name} takes "
        f"{accesses.work / requests:.3g} sectors of {SECTOR} bytes, where {accesses.least / requests:.3g} "
        "would do"
    )
    stride = accesses.lane_stride
    if stride and abs(stride) > accesses.worst.size:
        cause += f", since neighbouring lanes are {_distance(stride, accesses)} apart"
    return Cost(
        "uncoalesced",
        *accesses.where,
        ratio=accesses.work / accesses.least,
        cause=cause,
        hint=_hint(accesses),
        buffer=name,
        wasted=accesses.waste,
        _worst=accesses.worst,
    )


def _distance(stride: int, accesses: Accesses) -> str:
    elements, rest = divmod(abs(stride), accesses.element_size)
    return f"{abs(stride):,} bytes" if rest or elements == 1 else f"{elements:,} elements"


def _hint(accesses: Accesses) -> str:
    stride, size = accesses.lane_stride, accesses.worst.size
    along_x, *others = accesses.steps
    adjacent = [axis for axis, step in zip("yz", others, strict=True) if step and abs(step) <= size]
    if adjacent and along_x and abs(along_x) > size:
        return (
            f"swap the indices: threadIdx.{adjacent[0]} walks along {accesses.label.name} here, but the "
            "lanes of a warp differ in threadIdx.x. If another array needs the present order, as in a "
            "transpose, pass a tile through shared memory"
        )
    if along_x is None and stride is not None and others[0] == stride:
        return (
            "the block is 1 wide in x, so a warp's lanes differ in threadIdx.y; make it 32 wide, "
            f"and let threadIdx.x walk along {accesses.label.name}"
        )
    if stride is None:
        return (
            "the addresses are scattered; sort or group the indices so that a warp's are close, "
            "or bring the range into shared memory first"
        )
    if abs(stride) <= size:
        return (
            "the warp is spread over several short rows; make the block wider in x, "
            f"so that each row of it covers {SECTOR} bytes or more"
        )
    element = accesses.label.element
    if (element.family == "struct" or element.lanes > 1) and abs(stride) == element.size:
        return (
            "keep each field in an array of its own, or align the struct to 8 or 16 bytes and copy it whole"
        )
    if abs(stride) <= _SHORT_RUN:
        return (
            "if a thread takes a run of elements, interleave them (base + k * blockDim.x + threadIdx.x) or "
            "move the run as one vector, such as a float4; if it skips elements, store those that it needs "
            "together"
        )
    return (
        "each thread has a row or chunk of its own; swap the indices so that threadIdx.x is in the last one: "
        "give a row to a warp, use a grid-stride loop, or store the array transposed"
    )
