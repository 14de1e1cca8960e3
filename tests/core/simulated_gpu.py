"""A stand-in for a GPU: tensors that compute on the CPU, refuse to mix with the CPU's, and record each wait."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
aten = torch.ops.aten


class DeviceTensor(torch.Tensor):
    is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.stored = values
        return tensor

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError("A DeviceTensor is only of use inside SimulatedGPU.")


class SimulatedGPU(TorchDispatchMode):
    """`waits` lists the calls in which a real GPU would have made the CPU wait, and `uploads` counts copies to it."""

    def __init__(self):
        super().__init__()
        self.waits, self.uploads = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        away = {id(t.stored): t for t in tensors if isinstance(t, DeviceTensor)}
        lands_away = kwargs["device"] == DEVICE if kwargs.get("device") else bool(away)
        if not (away or lands_away):
            return func(*args, **kwargs)
        if func is aten.copy_.default:
            lands_away = isinstance(args[0], DeviceTensor)
        if func in (aten.copy_.default, aten._to_copy.default):
            is_upload = not isinstance(tensors[-1], DeviceTensor)
            self.uploads += is_upload
            waits = not lands_away or (is_upload and not (kwargs.get("non_blocking") or any(args[2:])))
        else:
            strays = [t for t in tensors if t.ndim and not isinstance(t, DeviceTensor)]
            assert not (away and strays), f"{func} got tensors on both devices."
            is_masking = func is aten.index.Tensor and any(t.dtype == torch.bool for t in tensors[1:])
            waits = is_masking or func in (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)
        self.waits += [func] * waits
        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        args, kwargs = tree_map(lambda x: x.stored if isinstance(x, DeviceTensor) else x, (args, kwargs))

        def placed(x):
            if not (lands_away and isinstance(x, torch.Tensor)):
                return x
            return away[id(x)] if id(x) in away else DeviceTensor(x)

        return tree_map(placed, func(*args, **kwargs))
