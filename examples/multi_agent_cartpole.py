"""Two agents balance a pole each. One module is trained, and the other stays exactly as it was."""

import argparse

import torch

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--algo", default="PPO")
parser.add_argument("--num-env-runners", type=int, default=0)
parser.add_argument("--num-learners", type=int, default=0)
parser.add_argument("--as-test", action="store_true", help="fail unless only the trained module improves, to 150")
args = parser.parse_args()

config = (
    rl.AlgorithmConfig(args.algo)
    .environment(rl.make_multi_agent("CartPole-v1"), env_config={"num_agents": 2})
    .env_runners(num_env_runners=args.num_env_runners)
    .learners(num_learners=args.num_learners)
    .multi_agent(
        policies={"trained", "frozen"},
        policy_mapping_fn=lambda agent_id, episode: "trained" if agent_id == 0 else "frozen",
        policies_to_train=["trained"],
    )
    .debugging(seed=0)
)
with config.build() as algo:
    before = algo.get_weights()["frozen"]
    for _ in range(100):
        returns = algo.train()["env_runners"]["module_episode_returns_mean"]
        print(f"trained {returns['trained']:.1f}, frozen {returns['frozen']:.1f}")
        if returns["trained"] >= 150:
            break
    after = algo.get_weights()["frozen"]

if args.as_test:
    assert returns["trained"] >= 150 and returns["frozen"] < 50
    assert all(torch.equal(before[name], after[name]) for name in before)
