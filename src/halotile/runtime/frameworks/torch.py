"""torch's tensors."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import dtypes, pages, torch_guards
from halotile.runtime.frameworks.base import Framework, unsupported
from halotile.runtime.promotion import Promotion, TorchPromotion
from halotile.runtime.view import CPU, VECTOR_BYTES, ArrayView, Form, view_of

_PRODUCTS_AT_ONCE = 1 << 32  # On the CPU, where Ctrl-C has to wait for them.


class Torch(Framework):
    name = "torch"
    asynchronous = True

    def __init__(self) -> None:
        import torch

        self._torch = torch
        self._forward = torch.autograd.forward_ad
        self._has_autocast = torch._C._is_any_autocast_enabled
        self._plain_types = (torch.Tensor, torch.nn.Parameter)
        self._dtypes = {getattr(torch, name, None): dtype for name, dtype in dtypes.BY_NAME.items()}
        self._torch_dtypes = {ours: theirs for theirs, ours in self._dtypes.items()}
        self._promotions = {self._torch_dtypes[dtype]: TorchPromotion(dtype) for dtype in dtypes.FLOATS}
        # The public call builds a Stream object, which costs as much as the launch.
        self._raw_stream = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda device: torch.cuda.current_stream(device).cuda_stream,
        )

    def view(self, array: Any, name: str) -> ArrayView:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise ArgumentValueError(
                f"{name} requires a gradient, which this operation does not compute; "
                f"pass {name}.detach() or call it under torch.no_grad()"
            )
        if self.is_watched():
            self._refuse_tracing(array, name)
        if not (array.is_cuda or array.is_cpu):
            raise ArgumentValueError(f"{name} is on the device {array.device}; move it to the CPU or CUDA")
        if array.is_neg() or array.is_conj():
            array = array.resolve_neg().resolve_conj()
        if array.dtype not in self._dtypes:
            raise unsupported(name, array.dtype)
        try:
            dtype = self._dtypes[array.dtype]
            view = view_of(array, array.data_ptr(), array.shape, array.stride(), dtype, array.get_device())
        except RuntimeError as error:
            raise _no_memory(name) from error
        check_storage(array, name)
        if not view.pointer and array.numel():
            raise _no_memory(name)
        return view

    def promotion(self) -> Promotion:
        return self._promotions[self._torch.get_default_dtype()]

    def must_record(self, arrays: Sequence[Any]) -> bool:
        torch = self._torch
        wants_gradient = torch.is_grad_enabled() and any(getattr(a, "requires_grad", False) for a in arrays)
        return bool(wants_gradient or self._has_autocast() or self.is_watched())

    def is_watched(self) -> bool:
        core = self._torch._C
        return bool(
            core._is_tracing() or core._len_torch_dispatch_stack() or self._forward._current_level >= 0
        )

    def _refuse_tracing(self, array: Any, name: str) -> None:
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        # A trace would hold the result's allocation and not the kernel that fills it.
        if self._torch.jit.is_tracing() or get_proxy_mode() is not None:
            raise ArgumentValueError(
                f"{name} is being traced, and this call can't be recorded; use torch.compile"
            )
        if self._forward.unpack_dual(array).tangent is not None:
            raise ArgumentValueError(
                f"{name} has a forward-mode gradient, which would be lost; pass its primal"
            )

    def glance(self, arrays: Sequence[Any], key: list[Hashable]) -> list[int] | None:
        if self.is_watched():
            return None
        pointers = []
        key += self._torch.is_grad_enabled(), self._has_autocast()
        try:
            for a in arrays:
                if a is None:
                    pointer = 0
                    key.append(None)
                elif (
                    type(a) in self._plain_types
                    and (pointer := a.data_ptr())
                    and not (a.is_neg() or a.is_conj())
                ):
                    key += (
                        a.shape,
                        a.stride(),
                        a.dtype,
                        a.get_device(),
                        a.is_cuda,
                        a.requires_grad,
                        pointer % VECTOR_BYTES,
                        a.untyped_storage().nbytes() - a.storage_offset() * a.itemsize,
                    )
                else:
                    return None
                pointers.append(pointer)
        except RuntimeError:
            return None
        return pointers

    def matcher(self, arrays: Sequence[Any]) -> torch_guards.Matcher | None:
        return torch_guards.matcher(arrays, self.is_watched)

    def allocator(self, form: Form, like: Any) -> Callable[[Any], tuple[Any, int]] | None:
        shape, strides, dtype = form.shape, form.strides, self._torch_dtypes[form.dtype]
        alike = (shape, strides, dtype) == (like.shape, like.stride(), like.dtype)
        empty_like = self._torch.empty_like

        def allocate(like: Any) -> tuple[Any, int]:
            array = empty_like(like) if alike else like.new_empty_strided(shape, strides, dtype=dtype)
            return array, array.data_ptr()

        def allocate_large(like: Any) -> tuple[Any, int]:
            array, view = self.empty(form, like)
            return array, view.pointer

        return allocate_large if _is_large_on_cpu(form) else allocate

    def destination(self, array: Any, name: str) -> ArrayView:
        if array.is_neg() or array.is_conj():
            raise ArgumentValueError(f"{name} is a lazily negated or conjugated view; pass {name}.clone()")
        if not self.is_writable(array):
            raise ArgumentValueError(f"{name} was made in inference mode and is read-only; pass a clone")
        return self.view(array, name)

    def empty(self, form: Form, like: Any) -> tuple[Any, ArrayView]:
        array = like.new_empty_strided(form.shape, form.strides, dtype=self._torch_dtypes[form.dtype])
        if _is_large_on_cpu(form):
            pages.ask_for_huge_pages(array.data_ptr(), array.nbytes)
        return array, ArrayView(array.data_ptr(), form, array)

    def stream(self, device: int) -> int:
        return self._raw_stream(device)  # type: ignore[no-any-return]

    def is_writable(self, array: Any) -> bool:
        return not array.is_inference() or bool(self._torch.is_inference_mode_enabled())

    def mark_written(self, array: Any) -> None:
        if not array.is_inference():
            self._torch.autograd.graph.increment_version(array)

    def from_host(self, values: Any, like: Any, device: int) -> Any:
        return self._torch.from_numpy(values).to(like.device)

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        total = a.new_zeros(len(a), len(b)) if total is None else total
        rows = max(len(a) if a.is_cuda else _PRODUCTS_AT_ONCE // max(b.numel(), 1), 1)
        for part, own in zip(total.split(rows), a.split(rows), strict=True):
            part.addmm_(own, b.T)  # Autocast leaves it alone.
        return total


def check_storage(tensor: Any, name: str) -> None:
    """Sharding and offloading free a tensor's memory by resizing its storage, and leave it its shape."""
    try:
        held = tensor.untyped_storage().nbytes()
    except RuntimeError:
        return  # It is not a dense tensor, which its view will say.
    if tensor.numel() and held < (needed := torch_guards.bytes_reached(tensor)):
        raise ArgumentValueError(
            f"{name} reaches {needed:,} bytes into a storage of {held:,}, so its memory was freed; "
            "gather or reload it first"
        )


def _is_large_on_cpu(form: Form) -> bool:
    return form.device == CPU and form.size * form.dtype.size >= pages.LARGE


def _no_memory(name: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"{name} has no strided memory of its own (it is sparse, nested, fake or inside a torch.func "
        "transform); pass a plain dense tensor"
    )
