"""Shared requests whose lanes want different words of one bank."""

from collections import Counter, defaultdict

from halotile.check.costs.cost import Cost, Request
from halotile.check.costs.readings import Accesses

BANKS, BANK_BYTES = 32, 4
_PASS = BANKS * BANK_BYTES
_WIDEST = 16  # Bytes that one lane can move.


def explain(accesses: Accesses) -> Cost:
    name, ratio = accesses.label.name, accesses.work / accesses.least
    access = "write to" if accesses.writes else "read of"
    mean = "" if ratio.is_integer() else " on average"
    ways = f"{ratio:.3g}"
    article = "an" if ways.partition(".")[0] in ("8", "11", "18") else "a"
    cause = f"a warp's {access} {name} is {article} {ways}-way bank conflict{mean}"
    stride = accesses.lane_stride
    if stride and abs(stride) > accesses.worst.size:
        cause += (
            f", since neighbouring lanes are {abs(stride):,} bytes apart and the banks repeat every {_PASS}"
        )
    return Cost(
        "bank-conflict",
        *accesses.where,
        ratio=ratio,
        cause=cause,
        hint=_padding_hint(accesses) or _skewing_hint(accesses),
        buffer=name,
        wasted=accesses.waste,
        _worst=accesses.worst,
    )


def _passes(request: Request) -> int:
    unit = max(request.size, BANK_BYTES)
    together = _PASS // unit
    wanted = defaultdict(set)
    for lane, offset in request.offsets.items():
        wanted[lane // together].add(offset // unit)
    return sum(max(Counter(word % together for word in words).values()) for words in wanted.values())


def _best_padding(request: Request, row: int, element: int) -> int:
    """The fewest bytes after each row that cut the passes most, by trying them. 0 if none halves them."""
    step = max(request.size, element, BANK_BYTES)

    def passes_with(padding: int) -> int:
        moved = {lane: offset + offset // row * padding for lane, offset in request.offsets.items()}
        return _passes(Request(moved, request.size))

    best = min(range(0, _PASS, step), key=passes_with)
    # With scattered indices, some padding always helps one request a little, by luck.
    return best if 2 * passes_with(best) <= _passes(request) else 0


def _padding_hint(accesses: Accesses) -> str:
    label, element = accesses.label, accesses.element_size
    if len(label.shape) > 1:
        length = label.shape[-1]
    elif 2 * accesses.work / accesses.requests < _passes(accesses.worst):
        return ""  # The step changes from request to request, as in a tree, so it is no row.
    else:  # The rows of a flat array show in the longest step between lanes.
        offsets = list(accesses.worst.offsets.values())
        length = max(abs(accesses.lane_stride or 0), abs(accesses.steps[1] or 0)) // element
        if length * element < _PASS // 2 or max(offsets) - min(offsets) < length * element:
            return ""
    padding = _best_padding(accesses.worst, length * element, element) // element
    if not padding or (accesses.lane_stride is None and padding * element > _WIDEST):
        return ""
    if len(label.shape) > 1:
        padded = "".join(f"[{extent}]" for extent in (*label.shape[:-1], length + padding))
        return f"pad each row by {padding}: declare {label.name}{padded}"
    # PTX gives an array no type, so the width of the access stands in for it.
    unit = "elements" if label.element.family != "unknown" else f"pieces of {element} bytes"
    return f"pad each row of {label.name} by {padding}, from {length} to {length + padding} {unit}"


def _skewing_hint(accesses: Accesses) -> str:
    if accesses.lane_stride is None:
        return (
            "the indices are scattered over the banks; give each lane a column of its own, if the array is "
            "small"
        )
    per_pass = max(_PASS // accesses.element_size, 1)
    skew = max(max(accesses.worst.size, BANK_BYTES) // accesses.element_size, 1)
    return (
        "let neighbouring lanes take neighbouring elements, or pad the array "
        f"and keep element i at i + i / {per_pass}{f' * {skew}' * (skew > 1)}"
    )
