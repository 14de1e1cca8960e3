"""What the `LearnerGroup` runs inside each learner's process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from rl.core.learner.learner import Learner
from rl.core.learner.settings import Settings
from rl.core.rl_module.spec import Blueprint
from rl.data.samples import Part, gather
from rl.errors import suggest
from rl.ops.seeding import derive_seed, seed_globals
from rl.runtime import Ref
from rl.runtime.process_group import GroupPlace
from rl.weights import Packed, WeightsHandle, pack

Share = Callable[[Any], Ref]
# Per result key: its reduction and its value.
Results = dict[tuple[str, ...], tuple[str, Any]]


class Report(NamedTuple):
    """One learner's results of an update and, by module, the rows that they stand for."""

    results: Results
    rows: Mapping[str, int]


def build(learner_class: type[Learner], config: Settings, blueprints: Mapping[str, Blueprint], rank: int) -> Learner:
    if config.num_learners and config.seed is not None:
        seed_globals(derive_seed(config.seed, "learner process", rank))
    learner = learner_class(config=config, blueprints=blueprints, rank=rank)
    learner.build()
    _check_scheduler_keys(learner)
    return learner


def listen(learner: Learner, node_address: Callable[[], str]) -> tuple[str, int]:
    return learner.peers.listen(node_address(), learner.config.learner_timeout_s)


def join(learner: Learner, place: GroupPlace) -> None:
    """Make a learner that was built alone one of a group's ranks."""
    learner.peers.join(place, learner.config.learner_timeout_s)
    learner.after_peers_joined()


def update(
    learner: Learner,
    shards: Mapping[str, Sequence[Part]],
    statistics: Mapping[str, Sequence[Mapping[int, Any]]],
    timesteps: dict[str, int],
    share: Share,
) -> tuple[Report, dict[str, Packed]]:
    batches = {}
    for module_id, parts in shards.items():
        batches[module_id], lost = gather(parts)
        learner.metrics.log_value((module_id, "num_module_steps_lost"), lost, reduce="sum")
    learner.update(batches, timesteps)
    for module_id in learner.updated:
        for fragment in statistics.get(module_id, ()):
            for index, found in fragment.items():
                learner.module[module_id].connectors[index].merge_statistics(found)  # type: ignore[operator]
    results = learner.metrics.reduce_flat()
    if idle := learner.module.keys() - shards.keys():
        results = {path: result for path, result in results.items() if path[0] not in idle}
    return Report(results, learner.updated), publish(learner, list(learner.updated), share)


def merged(reports: Sequence[Report]) -> Results:
    """All learners' reports of one update as one."""
    if len(reports) == 1:
        return reports[0].results
    results = {}
    for path in {path: None for report in reports for path in report.results}:
        givers = [report for report in reports if path in report.results]
        (reduction, *_), values = zip(*[report.results[path] for report in givers])
        rows = [report.rows.get(path[0], 1) for report in givers]
        if reduction in ("sum", "lifetime_sum", "min", "max"):
            value: Any = {"min": min, "max": max}.get(reduction, sum)(values)
        elif reduction in ("mean", "ema") and len(values) > 1 and any(rows):
            value = sum(own * count for own, count in zip(values, rows) if count) / sum(rows)
        else:
            value = values[0]
        results[path] = reduction, value
    return results


def publish(learner: Learner, module_ids: Sequence[str], share: Share) -> dict[str, Packed]:
    """Copies of this learner's part of these modules, and of any module that shares an encoder with them."""
    shared = {learner.module[key].model_config.get("shared_encoder") for key in module_ids} - {None}
    return {
        key: pack(weights, share, learner.config.bucket_bytes)
        for key, module in learner.module.items()
        if key in module_ids or module.model_config.get("shared_encoder") in shared
        if (weights := learner.weights_to_publish(key)) is not None
    }


def get_state(learner: Learner) -> dict[str, Any] | None:
    state = learner.get_state()
    return None if learner.peers.rank else state


def changed_modules(learner: Learner, handles: Mapping[str, WeightsHandle]) -> list[str]:
    def differs(module_id: str) -> bool:
        published, own = handles[module_id].load(), learner.module[module_id].get_state()
        return any(not torch.equal(value, own[name]) for name, value in published.items())

    return list(filter(differs, handles))


def add_module(learner: Learner, module_id: str, blueprint: Blueprint, config: Settings, weights: Any) -> None:
    try:
        learner.add_module(module_id, blueprint, config)
        if weights is not None:
            set_weights(learner, {module_id: weights})
    except Exception:
        learner.remove_module(module_id)
        raise


def check_weights(learner: Learner, weights: Mapping[str, Mapping[str, Any]]) -> None:
    for module_id, given in weights.items():
        own = {name: tuple(value.shape) for name, value in learner.module[module_id].state_dict().items()}
        new = {name: tuple(value.shape) for name, value in given.items()}
        if name := next((name for name in {**own, **new} if own.get(name) != new.get(name)), None):
            raise ValueError(
                f"The weights for {module_id!r} do not fit it: {name} is {new.get(name, 'missing')} in them and "
                f"{own.get(name, 'missing')} in the module. Use the env and model_config that they were trained with."
            )


def set_weights(learner: Learner, weights: Mapping[str, Mapping[str, Any]]) -> None:
    check_weights(learner, weights)
    for module_id, given in weights.items():
        learner.module[module_id].set_state(given)


def trainable_modules(learner: Learner) -> set[str]:
    return {module_id for module_id, optimizers in learner.optimizers.items() if optimizers}


def _check_scheduler_keys(learner: Learner) -> None:
    def check(setting: Any, known: Sequence[str]) -> None:
        for key in setting if isinstance(setting, Mapping) else ():
            if key not in known:
                raise ValueError(
                    f"lr_schedulers names {key!r}, which is no module or optimiser there.{suggest(key, known, 'Known')}"
                )

    everyone = [*learner.module, *{name for own in learner.optimizers.values() for name in own}]
    for module_id, config in learner.module_configs.items():
        check(config.lr_schedulers, everyone)
        if isinstance(config.lr_schedulers, Mapping):
            check(config.lr_schedulers.get(module_id), list(learner.optimizers[module_id]))
