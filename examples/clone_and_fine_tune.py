"""Record a scripted expert on MountainCar, clone it from the files alone, and improve on it with PPO.

PPO from scratch hardly ever reaches the flag there, and so has nothing to learn from.
"""

import argparse
import tempfile

import rl


class Expert(rl.RLModule):
    """Pushes right while the car rolls right, and otherwise left."""

    def _forward(self, batch, **kwargs):
        return {"actions": 2 * (batch["obs"][:, 1] > 0.003).long()}


def common(algo):
    config = rl.AlgorithmConfig(algo).environment("MountainCar-v0").debugging(seed=0)
    return config.env_runners(env_to_module_connector=rl.MeanStdFilter()).evaluation(evaluation_duration=100)


def score(name, algo):
    mean = algo.evaluate()["env_runners"]["episode_return_mean"]
    print(f"{name:11} {mean:.1f}")
    return mean


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless the clone is within 5%%, and PPO beats both")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    config = common("PPO").rl_module(rl_module_spec=rl.RLModuleSpec(Expert))
    with config.evaluation(evaluation_config={"output": f"{folder}/episodes"}).build() as algo:
        expert = score("Expert", algo)

    with common("BC").offline_data(input_=f"{folder}/episodes").training(lr=3e-3).build() as algo:
        for _ in range(3):
            algo.train()
        clone = score("Clone", algo)
        algo.save(f"{folder}/clone")

    with common("PPO").training(num_epochs=4, lr=2e-3).build() as algo:
        algo.load_module(f"{folder}/clone")
        for _ in range(30):
            algo.train()
        tuned = score("Fine-tuned", algo)

if args.as_test:
    assert abs(clone - expert) <= 0.05 * abs(expert) and tuned > max(clone, expert)
