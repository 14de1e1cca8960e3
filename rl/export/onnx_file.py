"""Writing the ONNX file, once onnxruntime has been seen to act as the policy does."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np

from rl.checkpoint import durable
from rl.core.rl_module.actor import Actor
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.export import exporters
from rl.export.graph import NEXT_STATE, REWARD, STATE, PolicyGraph
from rl.extras import require_extra
from rl.policy import Policy

CHECKED_ROWS, CHECKED_STEPS = 16, 6
_CURE = (
    "A module must compute in torch, without branching on values. A connector of your own needs a method "
    "transform_tensors(obs, step) that does so."
)


def export_onnx(policy: Policy, path: str | os.PathLike[str]) -> dict[str, dict[str, str]]:
    """Write one greedy step of `policy` for any batch size, and return the file's `inputs` and `outputs`."""
    require_extra("onnx", "Export")
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx":
        raise ValueError(f"{path} must end in .onnx.")
    actor = Actor(policy.actor.blueprint)
    actor.module.set_state(policy.module.get_state())
    actor.prepare(explore=False, training=False)
    model, session = _checked(actor)
    path.parent.mkdir(parents=True, exist_ok=True)
    durable.replace_file(path, model)
    return {
        side: {item.name: f"{item.type[7:-1]} [{', '.join(map(str, item.shape))}]" for item in items}
        for side, items in (("inputs", session.get_inputs()), ("outputs", session.get_outputs()))
    }


def _checked(actor: Actor) -> tuple[bytes, Any]:
    """The first exporter's model that acts as the actor does, and a session that runs it."""
    import onnxruntime

    options, fault, cause = onnxruntime.SessionOptions(), "", None
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for export in exporters.captured, exporters.traced:
        graph, rng = PolicyGraph(actor).eval(), np.random.default_rng(0)
        try:
            model = export(graph, graph.bind(_random_inputs(actor, graph, 2, rng)))
            session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            if not (difference := _difference(session, actor, graph, rng)):
                return model, session
            fault = fault or f"The exported policy would give other {difference}, so it was not written."
        except Exception as error:
            if not fault:
                cause = error.__cause__ or error
                words = str(cause).strip().partition("\n")[0] or type(cause).__name__
                fault = f"This policy cannot be exported: {words.rstrip('.'):.300}."
    raise ValueError(f"{fault} {_CURE}") from cause


def _random_inputs(actor: Actor, graph: PolicyGraph, rows: int, rng: np.random.Generator) -> dict[str, Tree]:
    space, head = copy.deepcopy(actor.blueprint.observation_space), actor.module.action_head
    space.seed(int(rng.integers(2**31)))
    obs = tree.tree_map(_moderate, actor.stack([space.sample() for _ in range(rows)]))
    inputs, mask = {Columns.OBS: obs}, rng.random((rows, head.size)) < 0.5
    for choice in head.choices:
        mask[np.arange(rows), rng.integers(choice.start, choice.stop, rows)] = True
    if actor.mask_in_obs:
        used = 0
        for _, leaf in tree.leaves(obs[Columns.ACTION_MASK]):
            leaf[:], used = mask[:, used : used + leaf.shape[1]], used + leaf.shape[1]
    elif actor.blueprint.mask_in_info:
        inputs[Columns.ACTION_MASK] = mask
    if graph.reads_rewards:
        inputs[REWARD] = rng.standard_normal(rows, np.float32)
    if graph.state_size:
        inputs[STATE] = np.zeros((rows, graph.state_size), np.float32)
    return inputs


def _moderate(values: np.ndarray) -> np.ndarray:
    """Many envs write "unbounded" as the largest float."""
    return np.where(np.abs(values) > 1e6, np.sin(values), values) if values.dtype.kind == "f" else values


def _difference(session: Any, actor: Actor, graph: PolicyGraph, rng: np.random.Generator) -> str | None:
    """The first output that differs from the actor's, over some steps of random observations."""
    memory = actor.initial_memory(CHECKED_ROWS)
    state: dict[str, Tree] = {}
    wanted, names = [item.name for item in session.get_inputs()], [item.name for item in session.get_outputs()]
    for _ in range(CHECKED_STEPS):
        inputs = _random_inputs(actor, graph, CHECKED_ROWS, rng) | state
        feed = dict(tree.leaves(inputs))
        found = dict(zip(names, session.run(None, {name: feed[name] for name in wanted})))
        state = {STATE: found[NEXT_STATE]} if graph.state_size else {}
        infos = [{Columns.ACTION_MASK: mask} for mask in inputs.get(Columns.ACTION_MASK, ())] or [{}]
        seen = actor.observe(inputs[Columns.OBS], inputs.get(REWARD, np.zeros(CHECKED_ROWS)), infos, memory)
        columns, actions = actor.act(seen, memory)
        for name, expected in tree.leaves({**columns, Columns.ACTIONS: actions}):
            if name.startswith((Columns.ACTIONS, Columns.ACTION_DIST_INPUTS)):
                scale = np.abs(expected[np.abs(expected) < 1e20]).max(initial=0)  # But for the masked logits.
                is_close = np.isclose(found[name], expected, rtol=1e-3, atol=1e-3 * scale).reshape(CHECKED_ROWS, -1)
                if (~is_close.all(1)).sum() > 1:  # Rounding may break one near tie the other way.
                    return name
    return None
