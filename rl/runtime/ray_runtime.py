"""Workers as Ray actors around the same classes, in a placement group."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rl.runtime import imports, ray_session
from rl.runtime.base import Future, Ref, Resources, WorkerDied, invoke

FETCH_TIMEOUT_S = 120.0


class RayFuture:
    def __init__(self, ref: Any) -> None:
        self.ref = ref

    def result(self, timeout: float, waiting_for: str) -> Any:
        try:
            return ray.get(self.ref, timeout=timeout)
        except ray.exceptions.GetTimeoutError:
            raise TimeoutError(f"Gave up after {timeout:g} s of waiting for {waiting_for}.") from None
        except ray.exceptions.RayTaskError:
            raise  # It has the type of the worker's own error, and its traceback.
        except ray.exceptions.RayError as error:
            raise WorkerDied(f"A process died while we waited for {waiting_for}: {error}") from None


class RayRef(RayFuture):
    def get(self) -> Any:
        return self.result(FETCH_TIMEOUT_S, "a value in Ray's object store")


class _Host:
    """The actor. Building is a call of its own, so that its errors keep their type."""

    def __init__(self, folders: imports.FolderCarrier) -> None:
        """Unpickling `folders` makes them known here, before any call brings the user's classes."""
        # It stays if Ray cannot unpickle the argument of `build`, and so never calls it.
        self.error: Exception | None = ValueError(
            "A worker could not load your classes or functions, for the reason that Ray has logged. Their modules "
            "must be importable on every node."
        )

    def build(self, factory: Callable[[], Any]) -> None:
        self.error = None
        try:
            with imports.inherited():
                self.instance = factory()
        except Exception as error:
            self.error = error

    def call(self, method: str | Callable[..., Any], args: Sequence[Any]) -> Any:
        if self.error:
            raise self.error
        return invoke(self.instance, method, args)

    def close(self) -> None:
        if not self.error and hasattr(self.instance, "close"):
            self.instance.close()


class RayWorker:
    def __init__(self, actor: Any, release: Callable[[], None]) -> None:
        self._actor, self._release = actor, release

    def call(self, method: str | Callable[..., Any], *args: Any) -> Future:
        return RayFuture(self._actor.call.remote(method, args))

    def stop(self, timeout: float) -> None:
        if ray.is_initialized():
            with contextlib.suppress(ray.exceptions.RayError):  # A dead or stuck worker cannot close.
                ray.get(self._actor.close.remote(), timeout=timeout)
            ray.kill(self._actor)
        self._release()


class RayRuntime:
    """Reserves a place for each of `workers`, all or none. Inside a Tune trial, uses the trial's places."""

    def __init__(self, workers: Sequence[Resources], timeout: float = 10.0) -> None:
        ray_session.connect(sum(worker.cpus for worker in workers))
        self._open, self._group = True, ray.util.get_current_placement_group()
        bundles = [bundle(worker) for worker in workers]
        # A trial's group is the trial's own place, followed by its workers'.
        self._owns_group = self._group is None or self._group.bundle_specs[1:] != bundles
        self._free: dict[Resources, list[int]] = {}
        for index, worker in enumerate(workers, 0 if self._owns_group else 1):
            self._free.setdefault(worker, []).append(index)
        if not self._owns_group:
            return
        self._group = placement_group(bundles, strategy="PACK")
        if self._group.wait(timeout):
            return
        self._release_group()
        if not ray_session.is_embedded() or any(worker.gpus for worker in workers):
            message = _shortfall(workers)
            self.close()
            raise ValueError(message)
        # An embedded Ray cannot declare more CPUs once it runs, and they are only nominal.
        warnings.warn("Other runs hold the embedded Ray's CPUs, so this one shares their cores.", stacklevel=2)

    def spawn(self, factory: Callable[[], Any], resources: Resources) -> RayWorker:
        index = self._free[resources].pop(0)
        place: dict[str, Any] = {"num_cpus": 0}
        if self._group:
            strategy = PlacementGroupSchedulingStrategy(self._group, index)
            place = {"num_cpus": resources.cpus, "num_gpus": resources.gpus, "scheduling_strategy": strategy}
        # Ray would keep a record of the last 100,000 calls, for a dashboard.
        actor = ray.remote(_Host).options(enable_task_events=False, **place).remote(imports.FolderCarrier())
        actor.build.remote(factory)
        return RayWorker(actor, lambda: self._free[resources].append(index))

    def wait(self, futures: Sequence[Future], timeout: float) -> list[Future]:
        by_ref = {future.ref: future for future in futures if isinstance(future, RayFuture)}
        ray.wait(list(by_ref), timeout=timeout)
        done, _ = ray.wait(list(by_ref), num_returns=len(by_ref), timeout=0)
        return [by_ref[ref] for ref in done]

    @staticmethod
    def share(value: Any) -> Ref:
        return RayRef(ray.put(value))

    @staticmethod
    def node_address() -> str:
        return str(ray.util.get_node_ip_address())

    def close(self) -> None:
        if self._open:
            self._open = False
            self._release_group()
            ray_session.disconnect()

    def _release_group(self) -> None:
        if self._group and self._owns_group and ray.is_initialized():
            remove_placement_group(self._group)
        self._group = None


def bundle(worker: Resources) -> dict[str, float]:
    return {"CPU": worker.cpus, "GPU": worker.gpus} if worker.gpus else {"CPU": worker.cpus}


def require_room(workers: Sequence[Resources]) -> None:
    """Refuse what an embedded Ray can never hold. A cluster may still grow."""
    if not ray_session.is_embedded():
        return
    total = ray.cluster_resources()
    needs = {"CPU": sum(worker.cpus for worker in workers), "GPU": sum(worker.gpus for worker in workers)}
    if any(need > total.get(kind, 0) for kind, need in needs.items()):
        raise ValueError(_shortfall(workers))


def _shortfall(workers: Sequence[Resources]) -> str:
    asked = "; ".join(
        f"{count} × {worker.role} with {worker.cpus:g} CPU and {worker.gpus:g} GPU"
        for worker, count in Counter(workers).items()
    )
    total, free = ray.cluster_resources(), ray.available_resources()
    there = " and ".join(f"{total.get(k, 0):g} {k} ({free.get(k, 0):g} free)" for k in ("CPU", "GPU"))
    return (
        f"Ray has no room for this run's workers. Asked for: {asked}. "
        f"The cluster has {there}, and each worker must fit on one node. "
        f"Lower num_env_runners, num_learners or their CPUs and GPUs. "
        "On a cluster that is still growing, raise fault_tolerance(placement_timeout_s=...)."
    )
