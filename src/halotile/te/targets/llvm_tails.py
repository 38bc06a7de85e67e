"""Storing the first lanes of a vector, on a CPU without mask registers.

AVX2's masked store takes a dozen cycles on some CPUs, and there is none for 16-bit elements. Short rows end
in such a store so often that it would cost more than their sums.
"""


def store_first(element: str, size: int, lanes: int) -> tuple[str, str]:
    """The name and text of a function of a vector, an address and a count below ``lanes``.

    Each bit of the count stores a piece, the largest first. An element has ``size`` bytes.
    """
    name, kind = f"store.first.v{lanes}{element}", f"<{lanes} x {element}>"
    pieces = [1 << bit for bit in reversed(range((lanes - 1).bit_length()))]
    lines = [
        f"define internal void @{name}({kind} %left0, ptr %at0, i64 %count) alwaysinline {{",
        "  br label %ask0",
    ]
    for n, piece in enumerate(pieces):
        first = ", ".join(f"i32 {lane}" for lane in range(piece))
        rest = ", ".join(
            f"i32 {piece + lane if lane < min(piece, lanes - piece) else 'poison'}" for lane in range(lanes)
        )
        lines += [
            f"ask{n}:",
            *(_merged(n, kind) if n else ()),
            f"  %bit{n} = and i64 %count, {piece}",
            f"  %wanted{n} = icmp ne i64 %bit{n}, 0",
            f"  br i1 %wanted{n}, label %store{n}, label %ask{n + 1}",
            f"store{n}:",
            f"  %piece{n} = shufflevector {kind} %left{n}, {kind} poison, <{piece} x i32> <{first}>",
            f"  store <{piece} x {element}> %piece{n}, ptr %at{n}, align {size}",
            f"  %rest{n} = shufflevector {kind} %left{n}, {kind} poison, <{lanes} x i32> <{rest}>",
            f"  %next{n} = getelementptr {element}, ptr %at{n}, i64 {piece}",
            f"  br label %ask{n + 1}",
        ]
    return name, "\n".join([*lines, f"ask{len(pieces)}:", "  ret void", "}"])


def _merged(n: int, kind: str) -> list[str]:
    """What is left to store and where, whether or not the piece before was stored."""
    last = n - 1
    return [
        f"  %left{n} = phi {kind} [%left{last}, %ask{last}], [%rest{last}, %store{last}]",
        f"  %at{n} = phi ptr [%at{last}, %ask{last}], [%next{last}, %store{last}]",
    ]
