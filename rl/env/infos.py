"""A batched env's infos, as one dict for each copy."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

Infos = Sequence[dict[str, Any]]
# In the info of an episode's last step, if the env showed the next episode's first observation in place of the last.
NO_FINAL_OBSERVATION = "no_final_observation"


class SplitInfos(Sequence[dict[str, Any]]):
    """A copy's dict is made when it is asked for. Of thousands of copies, mostly only the ended ones are.

    An entry holds a value for each copy, or one for all. Gymnasium's `_key` says which copies have a `key`.
    """

    def __init__(self, infos: Mapping[str, Any], count: int) -> None:
        self._infos, self._count = infos, count
        self._replaced: Mapping[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(self._count))

    def __getitem__(self, index: Any) -> Any:
        return self._replaced[index] if index in self._replaced else self._of(self._infos, range(self._count)[index])

    def _of(self, infos: Mapping[Any, Any], index: int) -> dict[str, Any]:
        own = {}
        for key, values in infos.items():
            is_flag = isinstance(key, str) and key.startswith("_") and key[1:] in infos
            if is_flag or ((present := infos.get(f"_{key}")) is not None and not present[index]):
                continue
            if isinstance(values, Mapping):
                values = self._of(values, index)
            elif isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0:
                values = values[index] if len(values) == self._count else values
            if isinstance(values, torch.Tensor):
                values = values.detach().cpu().numpy()[()]
            own[key] = values.copy() if isinstance(values, np.ndarray) else values
        return own


def replace_infos(infos: Infos, new: Mapping[int, dict[str, Any]]) -> Infos:
    """`infos` with other dicts for these copies."""
    if isinstance(infos, SplitInfos):
        changed = copy.copy(infos)
        changed._replaced = {**infos._replaced, **new}
        return changed
    listed = list(infos)
    for index, info in new.items():
        listed[index] = info
    return listed
