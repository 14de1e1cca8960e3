"""The losses of TD3, IQL, CQL, TD3+BC and distributional critics, against their papers' formulas and RLlib's code."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rl
from rl.data.tensors import to_torch
from rl.ops.values import project
from tests.algorithms.families import small, transitions
from tests.helpers import MODULE, box

pytestmark = pytest.mark.xdist_group("rllib")
BOX, CHOICES = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


class Case:
    """A learner whose module and target differ, after the loss of one draw and its gradients."""

    def __init__(self, algo, actions, noises=(2,), **settings):
        group = small(None, algo, **settings).build_learner_group(spaces={MODULE: (box(3), actions)})
        (self.learner,), generator = group.foreach_learner(lambda own: own), torch.Generator().manual_seed(0)
        self.module, self.target = self.learner.module[MODULE], self.learner.target(MODULE).module
        for parameter in *self.module.parameters(), *self.target.parameters():
            parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
        self.batch = batch = to_torch(transitions(actions, noises=noises))
        batch["obs_change"] = batch["next"]["obs"] - batch["obs"]
        self.obs, self.actions, self.following = batch["obs"], batch["actions"], batch["next"]["obs"]
        self.learner.accumulate_gradients(MODULE, batch)
        self.terms = self.learner.metrics.peek(MODULE)

    def q(self, network, obs, actions):
        if actions.is_floating_point():
            return network(torch.cat([obs, actions], -1))[..., 0]
        return network(obs)[range(len(obs)), actions]

    def critic_loss(self, network, next_values):
        targets = (self.batch["rewards"] + self.batch["discounts"] * next_values).detach()
        return (self.q(network, self.obs, self.actions) - targets).square().mean()

    def assert_trains(self, network, loss, term=None):
        """The network's gradients are those of this loss alone."""
        assert term is None or self.terms[term] == pytest.approx(loss.item(), rel=1e-4)
        parameters = list(network.parameters())
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters, retain_graph=True)):
            torch.testing.assert_close(parameter.grad, gradient, atol=1e-5, rtol=1e-4)


def naive_projection(values, probs, atoms):
    gap = atoms[1] - atoms[0]
    nearness = (1 - (values.clamp(atoms[0], atoms[-1])[..., None] - atoms).abs() / gap).clamp(min=0)
    return (probs[..., None] * nearness).sum(-2)


def test_a_projection_splits_each_mass_between_its_neighbours():
    generator, atoms = torch.Generator().manual_seed(0), torch.linspace(-2, 3, 11)
    values, probs = 3 * torch.randn(2, 50, 11, generator=generator)
    values[0], probs = atoms, probs.softmax(-1)
    torch.testing.assert_close(project(values, probs, atoms), naive_projection(values, probs, atoms))
    assert project(values * math.nan, probs, atoms).isnan().any()


@pytest.mark.parametrize("algo", ["TD3", "TD3BC"])
def test_td3(algo):
    case = Case(algo, BOX, noises=(), target_noise=0.4)
    module, target = case.module, case.target
    next_actions = (target.pi(case.following).tanh() + (0.4 * case.batch["noise"]).clamp(-0.5, 0.5)).clamp(-1, 1)
    next_values = torch.minimum(*(case.q(own, case.following, next_actions) for own in (target.qf, target.qf_twin)))
    case.assert_trains(module.qf, case.critic_loss(module.qf, next_values), "qf_loss")
    case.assert_trains(module.qf_twin, case.critic_loss(module.qf_twin, next_values), "qf_twin_loss")
    actions = module.pi(case.obs).tanh()
    values = case.q(module.qf, case.obs, actions)
    with_cloning = -2.5 / values.abs().mean().detach() * values.mean() + (actions - case.actions).square().mean()
    case.assert_trains(module.pi, -values.mean() if algo == "TD3" else with_cloning, "policy_loss")


def rllibs_terms(learner_class, config, case, fwd_out, **attributes):
    """RLlib's loss function, given the outputs of our networks."""
    module = SimpleNamespace(get_train_action_dist_cls=case.module.get_train_action_dist_cls)
    learner = Mock(_temp_losses={}, module={MODULE: module}, _module={MODULE: module}, device="cpu", **attributes)
    learner.metrics.peek.return_value = 0
    learner._expectile_loss = lambda *args: learner_class._expectile_loss(learner, *args)
    batch = {**case.batch, "terminateds": case.batch["discounts"] == 0}
    config = SimpleNamespace(gamma=0.9, twin_q=True, **config)
    inputs = case.module.forward_train(case.batch)["action_dist_inputs"]
    fwd_out = {**fwd_out, "action_dist_inputs": inputs}
    for name, network in ("qf_preds", case.module.qf), ("qf_twin_preds", case.module.qf_twin):
        fwd_out[name] = case.q(network, case.obs, case.actions)
    learner_class.compute_loss_for_module(learner, module_id=MODULE, config=config, batch=batch, fwd_out=fwd_out)
    return {name: loss for (_, name), loss in learner._temp_losses.items()}


@pytest.mark.parametrize("actions", [BOX, CHOICES])
def test_iql_equals_rllibs(actions):
    from ray.rllib.algorithms.iql import iql_learner
    from ray.rllib.algorithms.iql.torch.iql_torch_learner import IQLTorchLearner

    case = Case("IQL", actions, expectile=0.8, beta=6.0)
    module, target = case.module, case.target
    fwd_out = {
        iql_learner.QF_TARGET_PREDS: torch.minimum(
            *(case.q(q, case.obs, case.actions) for q in (target.qf, target.qf_twin))
        ),
        "vf_preds": module.vf(case.obs)[:, 0],
        iql_learner.VF_PREDS_NEXT: module.vf(case.following)[:, 0],
    }
    theirs = rllibs_terms(IQLTorchLearner, {}, case, fwd_out, expectile={MODULE: 0.8}, temperature={MODULE: 6.0})
    case.assert_trains(module.vf, theirs[iql_learner.VF_LOSS], "vf_loss")
    case.assert_trains(module.pi, theirs["policy_loss"], "policy_loss")
    case.assert_trains(module.qf, 2 * theirs["qf_loss"], "qf_loss")  # RLlib halves the losses of twin critics.
    case.assert_trains(module.qf_twin, 2 * theirs["qf_twin_loss"], "qf_twin_loss")


@pytest.mark.parametrize(("bc_iters", "deterministic_backup"), [(0, True), (5, False)])
def test_cql_equals_rllibs(bc_iters, deterministic_backup):
    from ray.rllib.algorithms.cql.torch.cql_torch_learner import CQLTorchLearner

    config = {
        "bc_iters": bc_iters,
        "deterministic_backup": deterministic_backup,
        "temperature": 0.7,
        "min_q_weight": 3.0,
    }
    case = Case("CQL", BOX, noises=(2 + 3 * 4,), num_actions=4, target_entropy=-1.5, **config)
    module, target, noise = case.module, case.target, case.batch["noise"]

    def sample(obs, noise):
        return module.action_head.from_logits(module.pi(obs)).from_noise(noise)

    (actions, log_probs), (next_actions, next_log_probs) = (
        sample(case.obs, noise[:, 0]),
        sample(case.following, noise[:, 1]),
    )
    fwd_out = {
        "logp_resampled": log_probs,
        "logp_next_resampled": next_log_probs,
        "q_curr": torch.minimum(*(case.q(q, case.obs, actions) for q in (module.qf, module.qf_twin))),
        "q_target_next": torch.minimum(*(case.q(q, case.following, next_actions) for q in (target.qf, target.qf_twin))),
    }
    proposals = {
        "rand": (2 * torch.distributions.Normal(0, 1).cdf(noise[:, 2:6]) - 1, None),
        "curr": sample(case.obs[:, None], noise[:, 6:10]),
        "next": sample(case.following[:, None], noise[:, 10:]),
    }
    for name, (own, own_log_probs) in proposals.items():
        fwd_out |= {f"actions_{name}_repeat": own, f"logps_{name}_repeat": own_log_probs}
        for key, network in ("q", module.qf), ("q_twin", module.qf_twin):
            fwd_out[f"{key}_{name}_repeat"] = case.q(network, case.obs[:, None].expand(-1, 4, -1), own.detach())
    state = {"curr_log_alpha": {MODULE: module.log_alpha[None]}, "target_entropy": {MODULE: -1.5}}
    theirs = rllibs_terms(CQLTorchLearner, config, case, fwd_out, **state)
    case.assert_trains(module.qf, theirs["qf_loss"])
    case.assert_trains(module.qf_twin, theirs["qf_twin_loss"])
    case.assert_trains(module.pi, theirs["policy_loss"], "policy_loss")
    assert case.terms["alpha_loss"] == pytest.approx(theirs["alpha_loss"].item(), rel=1e-4)
    assert case.terms["qf_loss"] + case.terms["cql_loss"] == pytest.approx(theirs["qf_loss"].item(), rel=1e-4)


def test_discrete_cql():
    case = Case("CQL", CHOICES, min_q_weight=2.0)
    module, target = case.module, case.target
    lower = torch.minimum(target.qf(case.following), target.qf_twin(case.following))
    next_values = (module.pi(case.following).softmax(-1) * lower).sum(-1)
    penalty = 2 * torch.nn.functional.cross_entropy(module.qf(case.obs), case.actions)
    case.assert_trains(module.qf, case.critic_loss(module.qf, next_values) + penalty)


def cross_entropy(case, logits, next_values, next_probs):
    returns = case.batch["rewards"][:, None] + case.batch["discounts"][:, None] * next_values
    return torch.nn.functional.cross_entropy(logits, naive_projection(returns, next_probs, case.module.atoms).detach())


def test_rainbows_loss_with_dueling_and_double_q():
    case, rows = Case("DQN", CHOICES, num_atoms=7, v_min=-3, v_max=3), range(32)

    def logits(module, obs):
        advantages = module.af(module.encoder(obs)).reshape(32, 3, 7)
        return module.vf(module.encoder(obs))[:, None] + advantages - advantages.mean(1, keepdim=True)

    atoms = torch.arange(-3.0, 4.0)
    best = (logits(case.module, case.following).softmax(-1) @ atoms).argmax(1)
    next_probs = logits(case.target, case.following)[rows, best].softmax(-1)
    loss = cross_entropy(case, logits(case.module, case.obs)[rows, case.actions], atoms, next_probs)
    case.assert_trains(case.module, loss, "qf_loss")


@pytest.mark.parametrize("pessimism", [1, 0.4])
def test_sacs_distributional_critics(pessimism):
    case = Case("SAC", BOX, num_atoms=7, v_min=-3, v_max=3, critic_blocks=1, pessimism=pessimism)
    module, target, atoms = case.module, case.target, torch.arange(-3.0, 4.0)
    actions, log_probs = module.action_head.from_logits(module.pi(case.following)).from_noise(case.batch["noise"][:, 1])
    both = [own(torch.cat([case.following, actions], 1)).softmax(-1) for own in (target.qf, target.qf_twin)]
    lower = torch.stack([min(pair, key=lambda probs: probs @ atoms) for pair in zip(*both)])
    mixture = pessimism * lower + (1 - pessimism) * sum(both) / 2
    next_values = atoms - module.log_alpha.exp() * log_probs[:, None]
    loss = cross_entropy(case, module.qf(torch.cat([case.obs, case.actions], 1)), next_values, mixture)
    case.assert_trains(module.qf, loss, "qf_loss")


def soft_value(case, module, obs, noise, pessimism):
    actions, log_probs = case.module.action_head.from_logits(case.module.pi(obs)).from_noise(noise)
    first, second = (case.q(own, obs, actions) for own in (module.qf, module.qf_twin))
    joint = (first + second) / 2 - pessimism * (first - second).abs() / 2
    return joint - case.module.log_alpha.exp().detach() * log_probs


@pytest.mark.parametrize("pessimism", [0, 0.3, 1])
def test_sacs_pessimism_is_the_share_of_half_the_critics_gap_that_is_taken_off_their_mean(pessimism):
    case = Case("SAC", BOX, pessimism=pessimism)
    module, noise = case.module, case.batch["noise"]
    next_values = soft_value(case, case.target, case.following, noise[:, 1], pessimism)
    case.assert_trains(module.qf, case.critic_loss(module.qf, next_values), "qf_loss")
    case.assert_trains(module.pi, -soft_value(case, module, case.obs, noise[:, 0], pessimism).mean(), "policy_loss")


@pytest.mark.parametrize("blocks", [0, 1])
def test_sacs_critics_weigh_the_dynamics_against_their_own_loss_in_logarithms(blocks):
    case = Case("SAC", BOX, dynamics_loss_coeff=0.7, critic_blocks=blocks)
    module, inputs = case.module, torch.cat([case.obs, case.actions], 1)
    critics, next_values = (
        (module.qf, module.qf_twin),
        soft_value(case, case.target, case.following, case.batch["noise"][:, 1], 1),
    )
    errors = [layer(own[:-1](inputs)) - case.batch["obs_change"] for layer, own in zip(module.dynamics, critics)]
    error = torch.stack(errors).square().mean()
    loss = sum(case.critic_loss(own, next_values) for own in critics).log() + 0.7 * error.log()
    assert case.terms["dynamics_loss"] == pytest.approx(error.item(), rel=1e-4)
    for network in *critics, module.dynamics:
        case.assert_trains(network, loss)


def test_the_change_that_sac_stores_is_of_one_step_and_stays_within_a_segment():
    group = small(None, "SAC", dynamics_loss_coeff=1).build_learner_group(spaces={MODULE: (box(1), BOX)})
    (learner,), obs = group.foreach_learner(lambda own: own), np.float32([[0], [1], [3], [10], [14]])
    columns = {"obs": obs, "actions": np.zeros((5, 2), np.float32), "rewards": np.zeros(5, np.float32)}
    last = {"obs": np.float32([[6], [19]])}
    learner.store(MODULE, rl.Batch(columns, offsets=[0, 3, 5], terminated=[True, False], last=last))
    assert learner.replays[MODULE].transitions(np.arange(5), 3, 0.9)["obs_change"].ravel().tolist() == [1, 2, 3, 4, 5]
    scaler = learner.module[MODULE].change_scaler
    assert (scaler.mean.item(), scaler.variance.item()) == pytest.approx((3, 2))


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("CartPole-v1", {"dynamics_loss_coeff": 1}, "dynamics_loss_coeff is for continuous actions"),
        ("Pendulum-v1", {"dynamics_loss_coeff": 1, "model_config": {"use_lstm": True}}, "without an LSTM"),
        ("Pendulum-v1", {"pessimism": 0.5, "twin_q": False}, "pessimism has no effect without twin_q"),
    ],
)
def test_sac_refuses_critics_options_that_cannot_apply(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        small(env, "SAC", **settings).build()


def test_a_noisy_layer_is_a_linear_one_with_each_rows_own_weights():
    layer = rl.RLModuleSpec(rl.DQNModule, box(3), CHOICES, {"sigma0": 0.5, "fcnet_hiddens": [4]}).build().af[0]
    inputs, noise = torch.randn(5, 11, generator=torch.Generator().manual_seed(0)).split([4, 7], 1)
    for row, own, found in zip(inputs, noise.sign() * noise.abs().sqrt(), layer(inputs, noise)):
        weight = layer.weight + layer.weight_sigma * torch.outer(own[4:], own[:4])
        torch.testing.assert_close(found, weight @ row + layer.bias + layer.bias_sigma * own[4:])
    np.testing.assert_allclose(layer.weight_sigma.detach(), 0.5 / math.sqrt(4))
