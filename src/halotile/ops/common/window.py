"""How a filter slides along one axis."""

from typing import NamedTuple

from halotile.errors import ArgumentValueError
from halotile.ops.common.indexing import ceil_div

MAX_STEP = 2**40  # For stride, dilation and padding: far past any use, and safe in 64-bit index arithmetic.
BOUNDARIES = ("zeros", "reflect", "replicate", "circular")  # torch's padding modes.

Padding = int | tuple[int, int] | str


class Window(NamedTuple):
    """Tap k of output i lies on position ``i * stride + k * dilation - left``.

    A transposed convolution has the window of the convolution that it undoes: its stride is an upsampling.
    """

    taps: int
    stride: int = 1
    dilation: int = 1
    left: int = 0
    right: int = 0
    boundary: str = "zeros"  # What the positions in the padding hold.

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def outputs(self, length: int) -> int:
        return max((length + self.left + self.right - self.span) // self.stride + 1, 0)

    def length_for(self, outputs: int) -> int:
        """The least that gives so many outputs."""
        return (outputs - 1) * self.stride + self.span - self.left - self.right

    def outputs_with_tap_inside(self, tap: int, length: int, outputs: int) -> range:
        first = tap * self.dilation - self.left
        start = min(max(ceil_div(-first, self.stride), 0), outputs)
        return range(start, max(min(ceil_div(length - first, self.stride), outputs), start))

    def outputs_inside(self, length: int, outputs: int) -> range:
        """Those that meet no padding."""
        first, last = (self.outputs_with_tap_inside(tap, length, outputs) for tap in (0, self.taps - 1))
        return range(first.start, max(last.stop, first.start))

    def outputs_touching(self, length: int, outputs: int) -> range:
        """Those whose span meets more than padding."""
        first, last = (self.outputs_with_tap_inside(tap, length, outputs) for tap in (0, self.taps - 1))
        return range(last.start, first.stop if length else last.start)

    def reversed(self) -> "Window":
        """With no stride, transposing is convolving in this window, with the taps in reverse order."""
        return self._replace(
            left=self.span - 1 - self.left, right=self.span - 1 - self.right, boundary="zeros"
        )


def window_of(taps: int, stride: int, dilation: int, padding: Padding, boundary: str = "zeros") -> Window:
    """From a caller's options, which it checks."""
    for name, value in (("stride", stride), ("dilation", dilation)):
        if not 1 <= value <= MAX_STEP:
            raise ArgumentValueError(f"{name}={value} must be between 1 and 2**40")
    if boundary not in BOUNDARIES:
        raise ArgumentValueError(
            f"padding_mode={boundary!r} must be one of {', '.join(map(repr, BOUNDARIES))}"
        )
    dilation = dilation if taps > 1 else 1
    left, right = _sides(padding, (taps - 1) * dilation + 1, stride)
    if not (0 <= left <= MAX_STEP and 0 <= right <= MAX_STEP):
        raise ArgumentValueError(
            f"padding={padding!r} comes to ({left}, {right}); each side must be between 0 and 2**40"
        )
    return Window(taps, stride, dilation, left, right, boundary if left or right else "zeros")


def check_length(window: Window, length: int) -> None:
    """As in torch, padding may reflect or wrap round the samples only once."""
    most = {"zeros": MAX_STEP, "reflect": length - 1, "circular": length}.get(
        window.boundary, MAX_STEP * min(length, 1)
    )
    if window.left > most or window.right > most:
        raise ArgumentValueError(
            f"padding_mode={window.boundary!r} can pad {length} positions by at most {max(most, 0)}, not by "
            f"({window.left}, {window.right}); use less padding, or 'zeros'"
        )


def _sides(padding: Padding, span: int, stride: int) -> tuple[int, int]:
    if not isinstance(padding, str):
        return padding if isinstance(padding, tuple) else (padding, padding)
    named = {"valid": (0, 0), "causal": (span - 1, 0), "same": ((span - 1) // 2, span // 2)}
    if padding not in named:
        raise ArgumentValueError(
            f"padding={padding!r} must be 'same', 'valid', 'causal', an integer or (left, right)"
        )
    if padding == "same" and stride != 1:
        raise ArgumentValueError(f"padding='same' needs stride=1, not {stride}; give (left, right) instead")
    return named[padding]
