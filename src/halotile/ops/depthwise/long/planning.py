"""Plans for the depthwise primitives, gated or not, where the method is "fft" or "auto"."""

from collections.abc import Callable
from functools import partial

from halotile.ops.common.placed import Placed
from halotile.ops.depthwise import planning as direct
from halotile.ops.depthwise.gated import planning as direct_gated
from halotile.ops.depthwise.long import costs, steps
from halotile.ops.depthwise.long.sums import ALONG, Finish
from halotile.ops.depthwise.long.windows import Solver
from halotile.ops.depthwise.options import Located, Options, canonical
from halotile.runtime.dtypes import FLOAT32, FLOAT64
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.view import Form

Arrays = dict[str, Located]
_LIKE_WEIGHT = ("weight", "bias", "dweight", "dbias")


class _Call:
    """A primitive's arrays in the axes of ``windows.py``."""

    def __init__(self, plan: Plan, options: Options, arrays: Arrays) -> None:
        self.plan, self.options = plan, options
        x, weight = _form(arrays, "x"), _form(arrays, "weight")
        channels = x.shape[options.channel_axis]
        self.real = FLOAT64 if x.dtype is FLOAT64 else FLOAT32
        self.solver = Solver(plan, options.window(weight.shape[-1]), self.real)
        self.given: dict[str, Placed] = {}
        for name, (form, at) in arrays.items():
            if form:
                rows = _as_rows(form) if name in _LIKE_WEIGHT else canonical(form, options.layout)
                self.given[name] = Placed(_split(rows, channels), at)

    def convolve(self) -> None:
        x, weight, y = (self.given[name] for name in ("x", "weight", "y"))
        bias, input_gate, gate, residual = map(
            self.given.get, ("bias", "input_gate", "output_gate", "residual")
        )
        self.solver.convolve(x, input_gate, weight, y, Finish(bias, self.options.activation, gate, residual))

    def transpose(self) -> None:
        assert "bias" not in self.given, "only a transposed layer has one, and that has no method"
        self.solver.transpose(self.given["x"], self.given["weight"], self.given["y"])

    def filter_gradient(self) -> None:
        self.solver.filter_gradient(self.given["x"], None, self.given["weight"], self.given["y"])
        self._add_bias_gradient(self.given.get("bias"), self.given["y"])

    def backward(self) -> None:
        x, weight, dx = (self.given[name] for name in ("x", "weight", "dx"))
        gate, dsums = self.given.get("input_gate"), self._gradient_of_sums()
        self.solver.transpose(dx, weight, dsums)
        if gate:
            steps.add_gated(self.plan, self.given["dinput_gate"], dx, x)
            steps.add_gated(self.plan, dx, dx, gate)
        self.solver.filter_gradient(x, gate, self.given["dweight"], dsums)
        self._add_bias_gradient(self.given.get("dbias"), dsums)

    def _gradient_of_sums(self) -> Placed:
        """Takes the output's gradient back through its gate and the activation, and writes the gate's."""
        plan, activation, dy = self.plan, self.options.activation, self.given["y"]
        bias, gate, dgate = map(self.given.get, ("bias", "output_gate", "doutput_gate"))
        convolve = partial(
            self.solver.convolve, self.given["x"], self.given.get("input_gate"), self.given["weight"]
        )
        if not (gate or activation):  # Two transforms read it, so a change of order is made once.
            return steps.copied(plan, dy) if steps.is_scattered(dy) else dy
        dsums = steps.room(plan, dy)
        if gate:
            steps.add_gated(plan, dsums, dy, gate)
        if activation:
            z = steps.room(plan, dy, self.real)
            convolve(z, Finish(bias))
            steps.add_times_slope(plan, dsums, dsums if gate else dy, activation, z)
            if dgate:
                steps.add_finish(plan, dgate, z, Finish(None, activation, dy))
        elif dgate:
            convolve(dgate, Finish(bias, None, dy))
        return dsums

    def _add_bias_gradient(self, dbias: Placed | None, dsums: Placed) -> None:
        """As that of a direct filter with one tap, which takes one pass."""
        if not dbias:
            return
        y, sums = _joined(dsums.form), _joined(dbias.form)
        unused = sums.spec._replace(shape=sums.shape[1:]).dense(sums.device)
        arrays: Arrays = {
            "x": (y, dsums.at),
            "y": (y, dsums.at),
            "weight": (unused, self.plan.room_for(unused)),
            "bias": (sums._replace(shape=sums.shape[1:2], strides=sums.strides[1:2]), dbias.at),
        }
        direct.filter_gradient(self.plan, Options(), arrays)


def _plan(by_fft: Callable[[_Call], None], plan: Plan, options: Options, arrays: Arrays) -> None:
    def add_direct(own: Plan) -> None:
        planner = direct_gated if "input_gate" in arrays else direct
        getattr(planner, by_fft.__name__)(own, options._replace(method="direct"), dict(arrays))

    def add_fft(own: Plan) -> None:
        call = _Call(own, options, arrays)
        by_fft(call)
        own.scratch = max(own.scratch, call.solver.most_scratch)

    x, weight, y = (_form(arrays, name) for name in ("x", "weight", "y"))
    if not (x.size and y.size):  # There are no products.
        add_direct(plan)
    elif options.method == "fft":
        add_fft(plan)
    else:
        if plan.gpu:
            times = [costs.of_trial(plan.gpu, add) for add in (add_direct, add_fft)]
        else:
            times = costs.on_the_cpu(options.window(weight.shape[-1]), x, weight, y)
        plan.choose(
            Candidate(name, time, partial(add, plan))
            for name, time, add in zip(("direct", "fft"), times, (add_direct, add_fft), strict=True)
        )


convolve, transpose = partial(_plan, _Call.convolve), partial(_plan, _Call.transpose)
filter_gradient, backward = partial(_plan, _Call.filter_gradient), partial(_plan, _Call.backward)


def _form(arrays: Arrays, name: str) -> Form:
    form, _ = arrays[name]
    assert form
    return form


def _as_rows(form: Form) -> Form:
    """A weight or a bias, as a batch of one."""
    taps, step = (form.shape[-1], form.strides[-1]) if len(form.shape) > 1 else (1, 0)
    return form._replace(shape=(1, form.shape[0], taps), strides=(0, form.strides[0], step))


def _split(form: Form, channels: int) -> Form:
    (batch, filters, positions), (batch_step, filter_step, step) = form.shape, form.strides
    each = filters // channels
    shape, strides = (
        (batch, channels, each, 1, positions),
        (batch_step, each * filter_step, filter_step, 0, step),
    )
    return form._replace(shape=shape, strides=strides)


def _joined(form: Form) -> Form:
    """Undoes ``_split``."""
    batch, channels, each, _, positions = form.shape
    strides = form.strides[0], form.strides[2], form.strides[ALONG]
    return form._replace(shape=(batch, channels * each, positions), strides=strides)
