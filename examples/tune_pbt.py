"""Population-based training: a weak trial takes over a strong one's weights, and goes on at a rate of its own."""

import argparse
import tempfile

from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--as-test", action="store_true", help="fail unless a trial gets the donor's weights and a new rate"
)
args = parser.parse_args()


def fingerprint(algorithm):
    return sum(weight.double().abs().sum().item() for weight in algorithm.get_weights()["default_policy"].values())


class Fingerprints(rl.Callbacks):
    """Reports the weights after each iteration, and those that a trial was restored with."""

    restored = 0.0

    def on_checkpoint_loaded(self, *, algorithm, **kwargs):
        self.restored = fingerprint(algorithm)

    def on_train_result(self, *, algorithm, result, **kwargs):
        result["weights"], result["restored"], self.restored = fingerprint(algorithm), self.restored, 0.0


class History(tune.Callback):
    """Each trial's results by iteration. Tune's own files can lose rows when a trial is restored."""

    trials = {}

    def on_trial_result(self, iteration, trials, trial, result, **info):
        rate = result["learners"]["default_policy"]["default_optimizer_learning_rate"]
        row = {"weights": result["weights"], "restored": result["restored"], "rate": rate, "lr": result["config"]["lr"]}
        self.trials.setdefault(trial.trial_id, {})[result["training_iteration"]] = row


config = (
    rl.PPOConfig()
    .environment("CartPole-v1")
    .training(lr=tune.grid_search([1e-7, 1e-3]))
    .callbacks(Fingerprints)
    .debugging(seed=0)
)
pbt = PopulationBasedTraining(
    time_attr="training_iteration",
    perturbation_interval=4,
    hyperparam_mutations={"lr": tune.loguniform(1e-4, 3e-3)},
    quantile_fraction=0.5,
    synch=True,
)
with tempfile.TemporaryDirectory() as folder:
    results = tune.Tuner(
        rl.tune.trainable(config),
        param_space=config,
        tune_config=tune.TuneConfig(
            metric="env_runners/episode_return_mean", mode="max", scheduler=pbt, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            storage_path=folder, stop={"training_iteration": 6}, callbacks=[History()], verbose=0
        ),
    ).fit()

weak, strong = sorted(History.trials.values(), key=lambda history: history[1]["rate"])
donor, before, after = strong[4], weak[4], weak[5]
print(f"Donor:     weights {donor['weights']:.6f}, rate {donor['rate']:.2e}")
print(f"Exploited: weights {after['restored']:.6f}, rate {after['rate']:.2e} (was {before['rate']:.2e})")
if args.as_test:
    assert not results.errors
    assert after["restored"] == donor["weights"] != before["weights"]
    assert after["rate"] == after["lr"] and after["rate"] not in (donor["rate"], before["rate"])
