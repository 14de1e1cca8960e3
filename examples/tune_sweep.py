"""A grid of learning rates under Ray Tune. ASHA stops the poor ones early; then the best checkpoint is loaded."""

import argparse
import tempfile

from ray import tune
from ray.tune.schedulers import ASHAScheduler

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--as-test", action="store_true", help="fail unless a poor trial is cut and the best one plays well"
)
args = parser.parse_args()

RETURN, ITERATIONS = "env_runners/episode_return_mean", 12
config = rl.PPOConfig().environment("CartPole-v1").training(lr=tune.grid_search([1e-3, 3e-4, 1e-7])).debugging(seed=0)

with tempfile.TemporaryDirectory() as folder:
    results = tune.Tuner(
        rl.tune.trainable(config),
        param_space=config,
        tune_config=tune.TuneConfig(
            metric=RETURN,
            mode="max",
            scheduler=ASHAScheduler(max_t=ITERATIONS, grace_period=4, reduction_factor=2),
            max_concurrent_trials=2,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=folder,
            checkpoint_config=tune.CheckpointConfig(
                checkpoint_frequency=4, checkpoint_score_attribute=RETURN, num_to_keep=2
            ),
            verbose=0,
        ),
    ).fit()
    lasted = {result.config["lr"]: result.metrics["training_iteration"] for result in results}
    best = results.get_best_result()
    with rl.Algorithm.from_checkpoint(best.checkpoint.path) as algo:
        score = algo.evaluate()["env_runners"]["episode_return_mean"]

print(f"Iterations by rate: {lasted}. The best, {best.config['lr']}, scores {score:.0f}.")
if args.as_test:
    assert not results.errors and lasted[1e-7] < ITERATIONS == lasted[best.config["lr"]]
    assert algo.config.lr == best.config["lr"] and score >= 150
