"""torch's tensors."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import dtypes, pages, shelter
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks import torch_private
from halotile.runtime.frameworks.base import Allocator, Framework, Matcher, row_blocks, unsupported
from halotile.runtime.view import CPU, VECTOR_BYTES, ArrayView, Form, Spec, dense_strides, view_of

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
TORCH_DTYPES = {dtype: getattr(torch, name) for name, dtype in dtypes.BY_NAME.items()}
_OUR_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


class Torch(Framework):
    name = bridge = "torch"
    asynchronous = graphs_keep_memory = True
    stream = staticmethod(torch_private.current_stream)  # type: ignore[assignment]
    mark_written = staticmethod(torch.autograd.graph.increment_version)
    is_watching = staticmethod(torch_private.has_state_beyond_guards)

    def view(self, array: Any, name: str) -> ArrayView:
        if not (array.is_cuda or array.is_cpu):
            raise ArgumentValueError(f"{name} is on the device {array.device}; move it to the CPU or CUDA")
        dtype = dtype_of(array, name)
        if not has_memory(array):
            raise ArgumentTypeError(
                f"{name} has no strided memory of its own (it is sparse, nested, fake or inside a torch.func "
                "transform); pass a plain dense tensor"
            )
        check_storage(array, name)
        if array.is_neg() or array.is_conj():
            array = array.resolve_neg().resolve_conj()
        return view_of(array, array.data_ptr(), array.shape, array.stride(), dtype, array.get_device())

    def destination(self, array: Any, name: str) -> ArrayView:
        if array.is_neg() or array.is_conj():
            raise ArgumentValueError(f"{name} is a lazily negated or conjugated view; pass {name}.clone()")
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise ArgumentValueError(f"{name} was made in inference mode and is read-only; pass a clone")
        return self.view(array, name)

    def promotion(self) -> str:
        return _PROMOTIONS[torch.get_default_dtype()]

    def refuse_if_recorded(self, array: Any, name: str) -> None:
        if array.requires_grad and torch.is_grad_enabled():
            raise ArgumentValueError(
                f"{name} requires a gradient, which this call does not compute; "
                f"pass {name}.detach() or call it under torch.no_grad()"
            )
        if torch.jit.is_tracing() or (torch_private.is_observed() and _is_making_a_graph()):
            raise not_traceable(name)
        if (
            torch_private.is_transformed()
            and torch.autograd.forward_ad.unpack_dual(array).tangent is not None
        ):
            raise ArgumentValueError(
                f"{name} has a forward-mode gradient, which would be lost; pass its primal"
            )

    def matcher(self, arrays: Sequence[Any], views: Sequence[ArrayView]) -> Matcher | None:
        """torch.compile's guards take a tenth of the time that Python needs to compare all the attributes."""
        if not torch_private.TensorGuards or any(
            a is not v.owner for a, v in zip(arrays, views, strict=True)
        ):
            return None
        each = [f"a{n}" for n in range(len(arrays))]
        lines = [
            # The guards would abort the process on a nested tensor.
            f"if {' or '.join(f'{name}.is_nested' for name in each)}: return None",
            f"if not check({', '.join(each)}) or has_gradients() is not had_gradients: return None",
        ]
        names = dict[str, Any](check=_guard(*arrays), is_freed=_is_freed)
        names |= {"has_gradients": torch.is_grad_enabled, "had_gradients": torch.is_grad_enabled()}
        for n, tensor in enumerate(arrays):
            names[f"phase{n}"] = tensor.data_ptr() % VECTOR_BYTES
            names[f"held{n}"] = tensor.untyped_storage().nbytes()
            lines += [
                f"if a{n}.untyped_storage().nbytes() != held{n} and is_freed(a{n}): return None",
                f"if (p{n} := a{n}.data_ptr()) % {VECTOR_BYTES} != phase{n}: return None",
            ]
        return Matcher(lines, names)

    def allocator(self, form: Form, like: Any) -> Allocator:
        shape, strides, dtype = form.shape, form.strides, TORCH_DTYPES[form.dtype]
        is_alike = (shape, strides, dtype) == (like.shape, like.stride(), like.dtype)
        is_row_major = shape and dtype is like.dtype and strides == dense_strides(shape)
        is_large_on_cpu = form.device == CPU and form.size * form.dtype.size >= pages.LARGE
        empty_like = torch.empty_like

        def allocate(like: Any) -> tuple[Any, int]:
            if is_alike:  # The fewer the arguments, the sooner torch has read them.
                array = empty_like(like)
            elif is_row_major:
                array = like.new_empty(*shape)
            else:
                array = like.new_empty_strided(shape, strides, dtype=dtype)
            if is_large_on_cpu:
                pages.ask_for_huge_pages(array.data_ptr(), array.nbytes)
            return array, array.data_ptr()

        return allocate

    def scratch_allocator(self, size: int, device: int, like: Any) -> Allocator:
        dtype = _OUR_DTYPES[like.dtype]
        return self.allocator(Spec((-(-size // dtype.size),), dtype).dense(device), like)

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        total = a.new_zeros(len(a), len(b)) if total is None else total
        for rows in [slice(None)] if a.is_cuda else row_blocks(len(a), b.numel()):
            total[rows].addmm_(a[rows], b.T)  # Autocast leaves it alone.
        return total


_PROMOTIONS = {TORCH_DTYPES[dtype]: f"torch.{dtype}" for dtype in dtypes.FLOATS}


def _guard(*tensors: Any) -> Callable[..., bool]:
    if len(set(map(id, tensors))) == len(tensors):
        guards = torch_private.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        return guards.check  # type: ignore[no-any-return]
    # One guard fails wherever a tensor comes twice.
    first, rest = _guard(tensors[0]), _guard(*tensors[1:])
    return lambda one, *others: first(one) and rest(*others)


def _is_making_a_graph() -> bool:
    return shelter.load("torch.fx.experimental.proxy_tensor").get_proxy_mode() is not None


def not_traceable(name: str) -> ArgumentValueError:
    """A trace would hold the result's allocation, and not the kernel that fills it."""
    return ArgumentValueError(f"{name} is being traced, and this call can't be recorded; use torch.compile")


def dtype_of(tensor: Any, name: str) -> DType:
    if tensor.dtype not in _OUR_DTYPES:
        raise unsupported(name, tensor.dtype)
    return _OUR_DTYPES[tensor.dtype]


def has_memory(tensor: Any) -> bool:
    """False for a stand-in, or a wrapper round other tensors."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or tensor.is_meta:
        return False
    with contextlib.suppress(RuntimeError):
        return not tensor.is_nested and tensor.untyped_storage().data_ptr() >= 0
    return False


def _is_freed(tensor: Any) -> bool:
    spans = ((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    end = (tensor.storage_offset() + sum(spans) + 1) * tensor.itemsize
    return bool(tensor.numel() and tensor.untyped_storage().nbytes() < end)


def check_storage(tensor: Any, name: str) -> None:
    """Sharding and offloading free a tensor's memory by resizing its storage, and leave it its shape."""
    if _is_freed(tensor):
        raise ArgumentValueError(
            f"{name} reaches past the {tensor.untyped_storage().nbytes():,} bytes of its storage, so its "
            "memory was freed; gather or reload it first"
        )
