"""Time 540 MB of weights, published in one process and loaded in place in another.

Run `python -m benchmarks.weights`. The ways alternate within one run, and the median of three rounds counts.
Each way first runs `WARM_UP` untimed rounds, so that the timed ones include evicting an old version.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import ray
import torch
from torch import Tensor

from rl.runtime import ray_session
from rl.weights import FolderTransport, RayTransport, WeightStore

TARGET = 8.0
ROUNDS, WARM_UP = 3, 3
BASELINE, COPY = "torch state dict through Ray", "plain copy, in one process"
# A worker's version must outlive the worker, which costs a second copy.
FROM_WORKER = "WeightStore, Ray, from a worker"


def make_weights() -> dict[str, Tensor]:
    """135 million float32 parameters in a small language model's shapes: one large matrix, many others."""
    shapes: dict[str, tuple[int, ...]] = {"embedding": (49152, 576), "norm": (576,)}
    layer = {"q": (576, 576), "k": (192, 576), "v": (192, 576), "o": (576, 576), "norm1": (576,)}
    layer |= {"gate": (1536, 576), "up": (1536, 576), "down": (576, 1536), "norm2": (576,)}
    shapes |= {f"{number}.{name}": shape for number in range(30) for name, shape in layer.items()}
    return {name: torch.rand(shape) for name, shape in shapes.items()}


def copy_into(target: dict[str, Tensor], source: dict[str, Tensor]) -> None:
    """What `load_state_dict` does."""
    for name, tensor in target.items():
        tensor.copy_(source[name])


def checksum(weights: dict[str, Tensor]) -> list[int]:
    """Exact, whatever the number of threads."""
    return [int(tensor.view(torch.int32).sum()) for tensor in weights.values()]


class Peer:
    """The other process."""

    def __init__(self) -> None:
        self.weights = make_weights()

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        copy_into(self.weights, state_dict)

    def load_from(self, store: WeightStore) -> None:
        store.get_state_dict("model", into=self.weights)

    def publish(self, store: WeightStore) -> None:
        store.put_state_dict("model", self.weights)

    def checksum(self) -> list[int]:
        return checksum(self.weights)


def measure(folder: str) -> dict[str, list[float]]:
    """Seconds per round, for each way."""
    weights, twin = make_weights(), make_weights()
    peer = ray.remote(Peer).remote()

    def wait(call: Any) -> Any:
        return ray.get(call, timeout=300)

    def through(store: WeightStore) -> None:
        store.put_state_dict("model", weights)
        wait(peer.load_from.remote(store))

    def back_through(store: WeightStore) -> None:
        wait(peer.publish.remote(store))
        store.get_state_dict("model", into=weights)

    with WeightStore(RayTransport()) as in_ray, WeightStore(FolderTransport(folder)) as in_folder:
        ways: dict[str, Callable[[], object]] = {
            BASELINE: lambda: wait(peer.load_state_dict.remote(ray.put(weights))),
            "WeightStore, Ray transport": lambda: through(in_ray),
            FROM_WORKER: lambda: back_through(in_ray),
            "WeightStore, folder transport": lambda: through(in_folder),
            COPY: lambda: copy_into(twin, weights),
        }
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(WARM_UP + ROUNDS):
            for name, way in ways.items():
                for tensor in weights.values():
                    tensor += 1
                start = time.perf_counter()
                way()
                seconds[name].append(time.perf_counter() - start)
                arrived = checksum(twin) if name == COPY else wait(peer.checksum.remote())
                assert arrived == checksum(weights), f"{name} delivered other weights"
    ray.kill(peer)
    return seconds


def main() -> None:
    """Print each way's time and its ratios to the torch state dict and to the plain copy."""
    argparse.ArgumentParser(prog="python -m benchmarks.weights", description=__doc__).parse_args()
    ray_session.connect()
    try:
        with tempfile.TemporaryDirectory() as folder:
            seconds = measure(folder)
    finally:
        ray_session.disconnect()
    median = {name: statistics.median(times[WARM_UP:]) for name, times in seconds.items()}
    print(f"{'540 MB':32}{'median s':>9}{'range':>14}{'first s':>9}{'speed-up':>10}{'× copy':>8}")
    for name, times in seconds.items():
        speed_up = median[BASELINE] / median[name]
        spread = f"{min(times[WARM_UP:]):.3f}–{max(times[WARM_UP:]):.3f}"
        verdict = f"  target {TARGET:g}×: {'met' if speed_up >= TARGET else 'MISSED'}"
        print(
            f"{name:32}{median[name]:9.3f}{spread:>14}{times[0]:9.3f}{speed_up:9.1f}×"
            f"{median[name] / median[COPY]:8.1f}{verdict if name.startswith('WeightStore') else ''}"
        )


if __name__ == "__main__":
    main()
