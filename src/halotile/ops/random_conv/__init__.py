"""Convolutions millions of filters wide, whose weights exist only as a seed."""

import math
import numbers
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.random_conv import cpu, gpu, philox, problem
from halotile.ops.random_conv.problem import Layer, Options, Rectifiers
from halotile.primitives.primitive import Forms, Primitive, Specs
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, to_host
from halotile.runtime.integers import count
from halotile.runtime.plans import HostWork, Plan, Pointer
from halotile.runtime.progress import Progress
from halotile.runtime.view import CPU

Pool = Sequence[int] | Literal["global"] | None
Convention = Literal["symmetric", "torchgeo"]
_MAX_TAPS = 2**24
_GRAM_CHUNK_BYTES = 128 << 20  # Of features, held at once.


class RandomConv2d:
    """A bank of ``width`` Gaussian filters. Results are float32, with the filters on the last axis.

    Tap t of filter f, in (channel, row, column) order, is ``scale`` times normal number t of cuRAND's
    Philox4x32-10 stream (seed, subsequence f, offset 0). Nothing else changes a weight.
    """

    def __init__(
        self, in_channels: int, width: int, kernel_size: int = 3, *, seed: int = 0, stride: int = 1,
        padding: int = 0, scale: float = 1.0,
    ) -> None:  # fmt: skip
        self.in_channels, self.kernel_size = (
            count("in_channels", in_channels, 1, _MAX_TAPS),
            count("kernel_size", kernel_size, 1, 4096),
        )
        self.width, self.seed = count("width", width, 1, 2**62), count("seed", seed, 0, 2**64 - 1)
        self.stride, self.padding = count("stride", stride, 1, 2**24), count("padding", padding, 0, 2**24)
        self.scale = _finite("scale", scale)
        count("in_channels * kernel_size**2", self._layer.taps, 1, _MAX_TAPS)
        self._given: NDArray[np.float32] | None = None  # Explicit filters, over `scale`.
        self._copies: dict[tuple[str, int], Any] = {}

    @classmethod
    def from_weights(cls, weights: Any, *, stride: int = 1, padding: int = 0) -> "RandomConv2d":
        """A bank of explicit filters, such as whitened image patches: (n, C, k, k), copied as float32."""
        values = to_host(weights, "weights")
        if values.ndim != 4 or values.shape[2] != values.shape[3] or not values.size:
            raise ArgumentValueError(
                f"weights has shape {values.shape}; it must be (n, C, k, k), and not empty"
            )
        if values.dtype.kind == "c" or not (peak := float(abs(values).max())) < 2.0**127:
            raise ArgumentValueError("weights must be real and finite in float32")
        # A power of two changes no bit, and brings them into float16's range for the tensor cores.
        scale = 2.0 ** max(math.frexp(peak)[1] - 8, -126)
        bank = cls(values.shape[1], len(values), values.shape[2], stride=stride, padding=padding, scale=scale)
        bank._given = np.ascontiguousarray(values.astype(np.float64) / scale, np.float32)
        return bank

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_copies": {}}

    def __repr__(self) -> str:
        source = f"seed={self.seed}, scale={self.scale}" if self._given is None else "from_weights"
        sizes = f"{self.in_channels}, {self.width}, {self.kernel_size}"
        return f"RandomConv2d({sizes}, {source}, stride={self.stride}, padding={self.padding})"

    @property
    def _layer(self) -> Layer:
        return Layer(self.in_channels, self.kernel_size, self.stride, self.padding, self.seed, self.scale)

    def _range(self, filters: slice | None) -> range:
        if filters is None:
            return range(self.width)
        if not isinstance(filters, slice | range) or filters.step not in (None, 1):
            raise ArgumentTypeError(
                f"filters={filters!r} must be a slice with a step of 1, such as slice(0, 1024)"
            )
        try:
            chosen = range(self.width)[filters.start : filters.stop]
        except TypeError:
            raise ArgumentTypeError(f"filters={filters!r} must hold integers") from None
        return range(chosen.start, max(chosen.start, chosen.stop))

    def weights(self, filters: slice | None = None) -> NDArray[np.float32]:
        """(n, C, k, k), as ``conv2d`` takes them."""
        chosen = self._range(filters)
        shape = (len(chosen), self.in_channels, self.kernel_size, self.kernel_size)
        if 8 * math.prod(shape) > problem.host_memory():
            raise problem.too_large(shape, "take a range with filters=")
        unit = (
            philox.normals(self.seed, chosen, self._layer.taps)
            if self._given is None
            else self._given[chosen.start : chosen.stop]
        )
        return (unit * np.float32(self.scale)).reshape(shape)

    def __call__(self, images: Any, *, filters: slice | None = None, out: Any = None) -> Any:
        """(N, C, H, W) to (N, H', W', n). Images are floats, or uint8, which is divided by 255."""
        return self._run(images, self._range(filters), None, out)

    def features(
        self, images: Any, *, bias: float = 0.0, pool: Pool = "global", filters: slice | None = None,
        convention: Convention = "symmetric", out: Any = None,
    ) -> Any:  # fmt: skip
        """Means of relu(z - bias), then of relu(-z - bias), along the last axis: (N, P, Q, 2 * n).

        Args:
            images: As for the call.
            bias: The threshold.
            pool: ``(size, stride)``, ``"global"``, or None for no pooling.
            filters: A slice with a step of 1.
            convention: ``"torchgeo"`` gives relu(z + bias) and relu(-(z + bias)) instead.
            out: Where to write.
        """
        return self._run(images, self._range(filters), _rectifiers(bias, pool, convention), out)

    def gram(
        self, images: Any, others: Any = None, *, bias: float = 0.0, pool: Pool = "global",
        filters: slice | None = None, convention: Convention = "symmetric", progress: bool = True,
    ) -> Any:  # fmt: skip
        """The inner products of the features of ``images`` and ``others``, divided by the whole width.

        So the results for ranges of ``filters`` add up to the whole. ``others`` are the images, by default.
        With ``progress``, a run of over two seconds reports on standard error.
        """
        chosen, rectifiers = self._range(filters), _rectifiers(bias, pool, convention)
        framework, sets = (
            FRAMEWORK_OF_TYPE[type(images)],
            {"images": images} | ({} if others is None else {"others": others}),
        )
        forms = {name: FRAMEWORK_OF_TYPE[type(given)].view(given, name).form for name, given in sets.items()}
        pooled = {
            problem.pooling(problem.map_shape(self._layer, form.spec, name), rectifiers.pool)[1]
            for name, form in forms.items()
        }
        if len(pooled) > 1:
            raise ArgumentValueError(
                f"images and others pool to {sorted(pooled)}; give them one size, or pool='global'"
            )
        if len({(FRAMEWORK_OF_TYPE[type(sets[name])].name, form.device) for name, form in forms.items()}) > 1:
            raise ArgumentValueError("images and others differ in framework or device; move them to one")
        if framework.name == "DLPack" and forms["images"].device != CPU:
            raise ArgumentTypeError(
                "on a GPU, gram uses the framework's product; pass torch, CuPy or JAX arrays"
            )
        counts, each = [form.shape[0] for form in forms.values()], 2 * math.prod(pooled.pop())
        if forms["images"].device == CPU and 8 * counts[0] * counts[-1] > problem.host_memory():
            raise problem.too_large((counts[0], counts[-1]), "pass the images in batches, with others=")
        step = max(_GRAM_CHUNK_BYTES // (4 * each * max(sum(counts), 1)), 1)
        total, status = None, Progress(progress)
        for start in range(0, max(len(chosen), 1), step):
            own = chosen[start : start + step]
            rows = [self._run(given, own, rectifiers, None) for given in sets.values()]
            rows = [part.reshape(n, each * len(own)) for part, n in zip(rows, counts, strict=True)]
            total = framework.add_product(total, rows[0], rows[-1])
            status.show(f"gram: {start + len(own):,} of {len(chosen):,} filters")
        status.clear_line()
        return total / float(self.width)  # type: ignore[operator]

    def _run(self, images: Any, filters: range, rectifiers: Rectifiers | None, out: Any) -> Any:
        options = Options(self._layer, filters, rectifiers)
        try:
            return _BANK.call(options, (images, self._weights_beside(images)), out)[0]
        except (MemoryError, RuntimeError) as error:
            if not (
                isinstance(error, MemoryError) or re.search("(out.of|allocate).memory", str(error).lower())
            ):
                raise
            spec = FRAMEWORK_OF_TYPE[type(images)].view(images, "images").form.spec
            raise problem.too_large(problem.result_of(options, spec).shape) from error

    def _weights_beside(self, images: Any) -> Any:
        """Explicit filters, copied once to each GPU."""
        if self._given is None:
            return None
        framework = FRAMEWORK_OF_TYPE[type(images)]
        place = framework.name, framework.device_of(images, "images")
        if place not in self._copies:
            self._copies[place] = (
                self._given if place[1] == CPU else framework.from_host(self._given, images, place[1])
            )
        return self._copies[place]


def _finite(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name}={value!r} must be a number")
    if not abs(float(value)) < 2.0**127:
        raise ArgumentValueError(f"{name}={value!r} must be finite in float32")
    return float(value)


def _rectifiers(bias: float, pool: Pool, convention: str) -> Rectifiers:
    bias = _finite("bias", bias)
    if convention not in ("symmetric", "torchgeo"):
        raise ArgumentValueError(f"convention={convention!r} must be 'symmetric' or 'torchgeo'")
    window = None
    if pool is None:
        window = 1, 1
    elif isinstance(pool, tuple | list) and len(pool) == 2:
        window = count("pool's size", pool[0], 1, 2**40), count("pool's stride", pool[1], 1, 2**40)
    elif not (isinstance(pool, str) and pool == "global"):
        raise ArgumentValueError(f"pool={pool!r} must be (size, stride), 'global' or None")
    return Rectifiers(-bias if convention == "torchgeo" else bias, bias, window)


class _Bank(Primitive[Options]):
    name, inputs, optional = "random_conv2d", ("images", "weights"), ("weights",)

    def shapes(self, options: Options, inputs: Specs) -> Specs:
        assert inputs[0]
        return [problem.result_of(options, inputs[0])]

    def plan(self, plan: Plan, options: Options, inputs: Forms, results: Forms) -> None:
        (images, given), (result,) = inputs, results
        assert images
        assert result
        if plan.gpu and images.device != CPU and 4 * result.size > plan.gpu.memory:
            raise problem.too_large(result.shape)
        p = problem.describe(options, images, given is None, result)
        if plan.gpu:
            gpu.add_steps(plan, p)
        else:
            plan.add(HostWork("patches times filters, in blocks", cpu.prepare(p)), *map(Pointer, range(3)))


_BANK = _Bank()
