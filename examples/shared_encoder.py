"""Two modules with one encoder. Training either moves it for both, while a frozen module's own head stays."""

import argparse

import torch

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless both learn and the encoder stays shared")
args = parser.parse_args()


def same(first, second, part):
    return all(torch.equal(first[name], second[name]) for name in first if name.startswith(part))


config = (
    rl.PPOConfig()
    .environment(rl.make_multi_agent("CartPole-v1"), env_config={"num_agents": 2})
    .multi_agent(policies={"left", "right"}, policy_mapping_fn=lambda agent_id, episode: ["left", "right"][agent_id])
    .rl_module(model_config={"shared_encoder": "poles"})
    .training(num_epochs=5)
    .debugging(seed=0)
)
with config.build() as algo:
    for _ in range(30):
        returns = algo.train()["env_runners"]["module_episode_returns_mean"]
        print(f"left {returns['left']:.1f}, right {returns['right']:.1f}")
        if min(returns.values()) >= 100:
            break
    before = algo.get_weights()
    algo.learner_group.should_module_be_updated_fn = ["left"]
    algo.train()
    after = {name: module.get_state() for name, module in algo.env_runner.modules.items()}

if args.as_test:
    assert min(returns.values()) >= 100
    assert same(after["left"], after["right"], "encoder.") and not same(before["right"], after["right"], "encoder.")
    assert same(before["right"], after["right"], "pi.") and not same(before["left"], after["left"], "pi.")
