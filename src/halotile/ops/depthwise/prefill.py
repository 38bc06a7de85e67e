"""The prefill primitive. It has no derivatives: halotile.torch composes those calls of other primitives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile.ops.depthwise import planning
from halotile.ops.depthwise.gated import planning as gated_planning
from halotile.ops.depthwise.options import Located, Options, canonical, problem_of
from halotile.ops.depthwise.problem import Gates
from halotile.ops.depthwise.serving import cpu_prefill, gpu_prefill
from halotile.ops.depthwise.serving.job import PREFILL_ARRAYS, Prefilling
from halotile.primitives.primitive import Forms, Primitive, Specs
from halotile.runtime.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from halotile.runtime.plans import NULL, Candidate, Plan
from halotile.runtime.view import Spec

_ABSENT: Located = (None, NULL)
_EXPONENT_BITS = {FLOAT16: 5, BFLOAT16: 8, FLOAT32: 8, FLOAT64: 11}


class PrefillOptions(NamedTuple):
    activation: str | None = None
    dilation: int = 1
    layout: str = "BDL"
    returns_states: bool = False  # As a new array.
    reads_pool: bool = False  # For the initial states.

    @property
    def convolution(self) -> Options:
        return Options(1, "causal", self.dilation, self.activation, self.layout)


class Arrays(NamedTuple):
    """The inputs, or their specs or forms. halotile.torch has checked them."""

    x: Any
    weight: Any
    bias: Any = None
    seq_idx: Any = None  # As for a convolution, and only where each row is one sequence.
    cu_seqlens: Any = None
    initial_states: Any = None
    state_pool: Any = None  # It takes the final states.
    state_indices: Any = None
    has_initial_state: Any = None
    input_gate: Any = None
    output_gate: Any = None
    residual: Any = None

    @property
    def gates(self) -> tuple[Any, Any, Any]:
        return self.input_gate, self.output_gate, self.residual


def final_state_type(x: DType, earlier: DType | None) -> DType:
    """A final state may hold some of the earlier one, whose values can lie beyond the range of x."""
    return earlier if earlier and _EXPONENT_BITS[earlier] > _EXPONENT_BITS[x] else x


class Prefill(Primitive[PrefillOptions]):
    name, inputs, results = "prefill", Arrays._fields, ("out", "final_states")
    optional, updated = Arrays._fields[2:], ("state_pool",)
    plain_options = PrefillOptions

    def shapes(self, options: PrefillOptions, inputs: Specs) -> Specs:
        given = Arrays(*inputs)
        x, earlier, (channels, taps) = given.x, given.initial_states, given.weight.shape
        if not options.returns_states:
            return [Spec(x.shape, x.dtype), None]
        count = given.cu_seqlens.shape[0] - 1 if given.cu_seqlens else x.shape[0]
        shape = count, channels, (taps - 1) * options.dilation
        return [Spec(x.shape, x.dtype), Spec(shape, final_state_type(x.dtype, earlier and earlier.dtype))]

    def orders(
        self, options: PrefillOptions, inputs: Forms, results: Specs
    ) -> Sequence[Sequence[int] | None]:
        return [Arrays(*inputs).x.memory_order, (0, 2, 1)]

    def plan(self, plan: Plan, options: PrefillOptions, inputs: Forms, results: Forms) -> None:
        arrays = planning.located((*self.inputs, "y", "final_states"), (*inputs, *results))
        arrays |= {
            "starts": arrays["cu_seqlens"],
            "slots": arrays["state_indices"],
            "flags": arrays["has_initial_state"],
            "source": arrays["state_pool" if options.reads_pool else "initial_states"],
            "target": arrays["final_states" if options.returns_states else "state_pool"],
        }
        job, has_ids = _job(options, arrays), bool(arrays["seq_idx"][0])
        # A convolution with ids deals with its own initial states.
        has_heads = bool(job.starts or job.source) and not has_ids

        def add_in_two() -> None:
            if job.p.y.size:
                own = {name: arrays[name] for name in ("x", "weight", "bias", "y", *Gates._fields)}
                own |= {"ids": arrays["seq_idx"], "states": arrays["source"] if has_ids else _ABSENT}
                gated_planning.convolve(plan, options.convolution, own | {"starts": _ABSENT})
            (gpu_prefill if plan.gpu else cpu_prefill).add_mending(plan, job, has_heads)

        if not plan.gpu:
            add_in_two()
            return
        in_two = Candidate("mend_heads", gpu_prefill.mended_microseconds(job), add_in_two)
        plan.choose([None if has_ids else gpu_prefill.in_one_launch(plan, job), in_two])


PREFILL = Prefill()


def _job(options: PrefillOptions, arrays: dict[str, Located]) -> Prefilling:
    forms = {name: form for name, (form, _) in arrays.items()}
    return Prefilling(
        problem_of(options.convolution, {name: arrays[name] for name in ("x", "weight", "bias", "y")}),
        Gates(*(form and canonical(form, options.layout) for form in map(forms.get, Gates._fields))),
        starts=forms["starts"],
        slots=forms["slots"],
        flags=forms["flags"],
        source=forms["source"],
        target=forms["target"],
        pointers=tuple(arrays[name][1] for name in PREFILL_ARRAYS),
    )
