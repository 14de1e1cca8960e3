"""Learn with IQL from random play, judge the policy without an env, and then go on with it online."""

import argparse
import tempfile

import rl
from rl.offline import estimate_return

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless IQL is estimated and found to beat its data")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    data = f"{folder}/episodes"
    player = rl.PPOConfig().environment("CartPole-v1").debugging(seed=0)
    player.evaluation(evaluation_duration=300, evaluation_config={"output": data, "explore": True})
    with player.build() as algo:  # It is untrained, so it plays at random.
        recorded = algo.evaluate()["env_runners"]["episode_return_mean"]

    config = rl.IQLConfig().environment("CartPole-v1").offline_data(input_=data).debugging(seed=0)
    config.training(actor_lr=3e-3, critic_lr=3e-3, value_lr=3e-3, tau=0.05, standardize_observations=True)
    with config.rl_module(model_config={"fcnet_hiddens": [32, 32]}).build() as algo:
        for _ in range(10):
            algo.train()
        learned = algo.evaluate()["env_runners"]["episode_return_mean"]
        checkpoint = algo.save(f"{folder}/offline")
    print(f"return of the data {recorded:.0f}, and of IQL {learned:.0f}")

    report = estimate_return(rl.load_policy(checkpoint), data, gamma=0.95)
    print(f"discounted: the data {report['behavior']['value']:.1f}, and IQL an estimated {report['fqe']['value']:.1f}")

    with rl.Algorithm.from_checkpoint(checkpoint, online=True, min_sample_timesteps_per_iteration=500) as algo:
        stored = algo.train()["learners"]["default_policy"]["replay_size"]
    print(f"online, the replay holds {stored:,} steps")

if args.as_test:
    assert learned > 3 * recorded and report["fqe"]["value"] > report["behavior"]["value"]
    assert stored == report["steps"] + 500
