"""One depthwise convolution in (batch, channel, position) form. Its gradients solve it for other members."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from halotile.ops.common.activations import Activation
from halotile.ops.common.placed import Placed
from halotile.ops.common.window import Window
from halotile.runtime.dtypes import FLOAT32, FLOAT64, DType
from halotile.runtime.plans import NULL
from halotile.runtime.view import Form, dense_strides

BATCH, CHANNEL, POSITION = range(3)


class Places(NamedTuple):
    """Where a problem's arrays are: pointers while it is planned, and addresses while it runs on the CPU."""

    x: Any = NULL
    weight: Any = NULL
    bias: Any = NULL
    ids: Any = NULL
    states: Any = NULL
    starts: Any = NULL
    y: Any = NULL


class Gates(NamedTuple):
    """The arrays round a convolution, or their specs, forms or tangents. Any may be None."""

    input_gate: Any = None
    output_gate: Any = None
    residual: Any = None


NO_GATES = Gates()


class Second(NamedTuple):
    """A second result, shaped like y. The residual is then not added, but is this one's factor.

    It is the factor times the activated sum, or with ``takes_back``, times the output gate and the slope.
    """

    result: Placed
    takes_back: bool


@dataclass(frozen=True)
class Problem:
    """y[b, c, l] = activation(bias[c] + the sum over k of weight[c, k] * x[b, c // m, position of tap k]).

    Ids and states come only with causal padding. A tap then counts only if its token has the id of the last
    tap's, and a negative id gives 0. States lie before the first token: with ``starts``, each id has its own
    state and its own first token; without, a row's state has the id of its first token.
    """

    x: Form  # (B, D, L)
    weight: Form  # (D * m, K)
    bias: Form | None  # (D * m,)
    y: Form  # (B, D * m, L')
    window: Window
    at: Places
    activation: Activation | None = None
    ids: Form | None = None  # (B, L) int32, adjacent along L.
    states: Form | None = None  # (B or sequences, D, left)
    starts: Form | None = None  # (sequences + 1,) int64, adjacent.
    # Each is Placed. Only gated/planning.py, and what it calls for one pass, take a problem that has any.
    gates: Gates = NO_GATES
    second: Second | None = None  # Only the band kernels can write one.

    @property
    def has_gates(self) -> bool:
        return any(self.gates)

    @property
    def gate_forms(self) -> list[Form]:
        """With that of any second result."""
        return [own.form for own in (*self.gates, self.second and self.second.result) if own]

    @property
    def taps(self) -> int:
        return self.window.taps

    @property
    def stride(self) -> int:
        return self.window.stride

    @property
    def dilation(self) -> int:
        return self.window.dilation

    @property
    def left(self) -> int:
        return self.window.left

    @property
    def multiplier(self) -> int:
        return self.y.shape[CHANNEL] // self.x.shape[CHANNEL]

    @property
    def sum_type(self) -> DType:
        return FLOAT64 if self.x.dtype is FLOAT64 else FLOAT32

    @property
    def channels_last(self) -> bool:
        return is_channels_last(self.y)

    def with_arrays(self, **arrays: tuple[Form | None, Any]) -> "Problem":
        """Each is a form and its place."""
        forms: dict[str, Any] = {name: form for name, (form, _) in arrays.items()}
        return replace(self, **forms, at=self.at._replace(**{name: at for name, (_, at) in arrays.items()}))

    def only_outputs(self, outputs: range) -> "Problem":
        """Its left padding may be negative."""
        window = self.window._replace(left=self.left - outputs.start * self.stride)
        return replace(self, window=window).with_arrays(y=sliced(self.y, self.at.y, POSITION, outputs))

    def without_negative_padding(self) -> "Problem":
        """For zeros as the boundary: x starts later instead."""
        if self.left >= 0:
            return self
        rest = range(min(-self.left, self.x.shape[POSITION]), self.x.shape[POSITION])
        shifted = replace(self, window=self.window._replace(left=0))
        return shifted.with_arrays(x=sliced(self.x, self.at.x, POSITION, rest))

    def gradient_problems(self, solved: "Problem") -> tuple["Problem", "Problem"]:
        """With y as the output's gradient: those of the transpose and of the filter gradient.

        ``solved`` has the gradients in the places of the inputs.
        """

        def taken(*names: str) -> dict[str, tuple[Form | None, Any]]:
            return {name: (getattr(solved, name), getattr(solved.at, name)) for name in names}

        return self.with_arrays(**taken("x", "states"), bias=(None, NULL)), self.with_arrays(
            **taken("weight", "bias")
        )

    def as_convolution(self) -> "Problem | None":
        """The transposed problem as a plain one from y to x, where it is one but for the boundary."""
        if self.stride > 1 or self.multiplier > 1 or self.ids or self.x.dtype is not self.y.dtype:
            return None
        backwards = sliced(self.weight, self.at.weight, 1, range(self.taps)[::-1])
        swapped = self.with_arrays(
            x=(self.y, self.at.y), y=(self.x, self.at.x), weight=backwards, states=(None, NULL)
        )
        return replace(swapped, window=self.window.reversed()).without_negative_padding()


def is_channels_last(form: Form) -> bool:
    """Whether its channels lie closer together than its positions."""
    _, channels, length = form.shape
    if channels == 1 or length == 1:
        return channels > 1
    return abs(form.strides[CHANNEL]) < abs(form.strides[POSITION])


def dense_like(form: Form, dtype: DType, channels_last: bool) -> Form:
    order = (BATCH, POSITION, CHANNEL) if channels_last else (BATCH, CHANNEL, POSITION)
    return Form(form.shape, dense_strides(form.shape, order), dtype, form.device)


def sliced(form: Form, at: Any, axis: int, part: range) -> tuple[Form, Any]:
    """Some of an array along one axis, and the pointer to that."""
    return Placed(form, at).along(axis, part.start, len(part), part.step)
