"""A second device for machines that have none.

Its tensors are CPU tensors in a wrapper. As on a GPU, an operation that mixes them with
real CPU tensors fails, and so does reading them as NumPy arrays. It shows that code
puts things where it should, and says nothing of speed or of CUDA's own kernels. It
rests on experimental parts of torch, and cannot be removed from a process.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

NAME = "simulated"
aten = torch.ops.aten
_MAY_MIX = (aten.copy_, aten._to_copy)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_libraries: list[object] = []  # a registration lasts only as long as its library


class _Wrapped(Tensor):
    host: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, host: Tensor) -> "_Wrapped":
        wrapped = Tensor._make_wrapper_subclass(
            cls,
            host.shape,
            host.stride(),
            host.storage_offset(),
            dtype=host.dtype,
            device=torch.device(NAME, 0),
        )
        wrapped.host = host
        return wrapped

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"{NAME}({self.host})"

    def __format__(self, spec: str) -> str:
        return format(self.host, spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        memo[id(self)] = twin = _Wrapped(self.host.clone())
        vars(twin).update(vars(self) | {"host": twin.host})
        return twin.requires_grad_(self.requires_grad)

    def tolist(self) -> Any:
        return self.host.tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError(f"can't convert a {NAME} tensor to numpy: use cpu() first")
        return self.host.detach().numpy().copy()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        _require_one_device(function, args, kwargs)
        result = function(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))
        leaves = kwargs.get("device") == torch.device("cpu")
        if leaves or (function.overloadpacket is aten.copy_ and args[0].is_cpu):
            return result
        wrapped = tree_map(lambda r: cls(r) if isinstance(r, Tensor) else r, result)
        if function.overloadpacket is aten.resize_:
            args[0].data = wrapped
        return return_and_correct_aliasing(function, args, kwargs, wrapped)


def _on_host(thing: Any) -> Any:
    if isinstance(thing, torch.device):
        return torch.device("cpu")
    return thing.host if isinstance(thing, _Wrapped) else thing


def _require_one_device(function: Any, args: Any, kwargs: Any) -> None:
    if function.overloadpacket in _MAY_MIX:
        return
    if function.overloadpacket in _INDEXING:  # indices may stay on the CPU
        args = args[0], *args[2:]
    for leaf in tree_leaves((args, kwargs)):
        on_host = isinstance(leaf, Tensor) and leaf.is_cpu and leaf.ndim > 0
        if on_host or isinstance(leaf, torch.Generator):
            raise RuntimeError(f"{function} got something on the CPU, not on {NAME}")


class _Backend(backend_registration._DummyBackendModule):
    """It draws from the CPU's generator."""

    def get_rng_state(self, device: Any = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: Any = None) -> None:
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]


def install() -> torch.device:
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    _libraries.append(library := torch.library.Library("aten", "IMPL"))

    def factory(function: Any) -> Any:
        return lambda *args, **kwargs: _Wrapped(
            function(*args, **(kwargs | {"device": "cpu"}))
        )

    def copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
        _on_host(target).copy_(_on_host(source))
        return target

    for name in _FACTORIES.split():
        packet, _, overload = name.partition(".")
        function = getattr(getattr(aten, packet), overload or "default")
        library.impl(function, factory(function), "PrivateUse1")
    library.impl("_copy_from", copy, "PrivateUse1")
    return torch.device(NAME, 0)


_FACTORIES = """empty.memory_format empty_strided arange arange.start arange.start_step
eye eye.m linspace randperm _efficientzerotensor"""
