"""Rows that a simulator made on a GPU, and that stay there for as long as they are only selected and joined."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A tensor in an array's place. Indexing, copying and `np.concatenate` happen on its device.

    Anything else that is asked of it is done on a copy in the host's memory, and it is pickled as such a copy.
    """

    def __init__(self, tensor: "Tensor") -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(str(self.tensor.dtype).removeprefix("torch."))

    def copy(self) -> "DeviceArray":
        return DeviceArray(self.tensor.clone())

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):  # One row is for a callback or a file.
            return DeviceArray(self.tensor[rows]).__array__()
        return DeviceArray(self.tensor[rows])

    def __setitem__(self, rows: Any, values: Any) -> None:
        self.tensor[rows] = self._beside(values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tensor.cpu().numpy(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_on_host(inputs), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.concatenate and len(args) == 1 and not options:
            import torch

            return DeviceArray(torch.cat([self._beside(part) for part in args[0]]))
        return function(*_on_host(args), **{name: _on_host(value) for name, value in options.items()})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.__array__(), name)

    def __reduce__(self) -> Any:
        return np.asarray, (self.__array__(),)

    def _beside(self, values: Any) -> "Tensor":
        return values.tensor if isinstance(values, DeviceArray) else self.tensor.new_tensor(np.asarray(values))


def as_array(values: Any) -> Any:
    """`np.asarray`, which leaves rows on their device."""
    return values if type(values) is DeviceArray else np.asarray(values)


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return value.__array__() if isinstance(value, DeviceArray) else value
