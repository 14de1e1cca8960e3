import math

import pytest
import torch

from rl import MetricsLogger
from rl.metrics import flatten, nest
from tests.core.simulated_gpu import DEVICE, SimulatedGPU


@pytest.mark.parametrize(
    ("how", "first", "second"),
    [
        ({"reduce": "mean"}, 2, 7),
        ({"window": 2}, 2.5, 5),
        ({"window": 1}, 3, 7),
        ({"reduce": "sum"}, 6, 7),
        ({"reduce": "sum", "window": 1}, 3, 7),
        ({"reduce": "lifetime_sum"}, 6, 13),
        ({"reduce": "min"}, 1, 7),
        ({"reduce": "max", "window": 9}, 3, 7),
        ({"reduce": "item"}, 3, 7),
        ({"reduce": "item_series"}, [1, 2, 3], [7]),
        ({"ema_coeff": 0.5}, 2.25, 4.625),
    ],
)
def test_reductions_over_two_results_directly_and_through_a_worker(how, first, second):
    direct, worker, driver = MetricsLogger(), MetricsLogger(forwarding=True), MetricsLogger()
    for values, expected in ([1, torch.tensor(2), 3], first), ([7], second):
        for value in values:
            direct.log_value(("a", "b"), value, **how)
            worker.log_value(("a", "b"), value, **how)
        driver.absorb(worker.drain())
        assert direct.reduce() == driver.reduce() == {"a": {"b": expected}}


def test_a_mean_of_nothing_is_nan_and_an_unknown_reduction_is_refused():
    logger = MetricsLogger()
    logger.log_value("x", 1, reduce="mean")
    logger.reduce()
    assert math.isnan(logger.reduce()["x"])
    with pytest.raises(ValueError, match="Did you mean 'mean'"):
        logger.log_value("y", 1, reduce="maen")


@pytest.mark.parametrize(("how", "expected"), [({"window": 1}, 3), ({"reduce": "sum"}, 4), ({"ema_coeff": 0.5}, 2)])
def test_a_gpus_numbers_are_read_only_for_a_result_which_holds_pythons(how, expected):
    logger = MetricsLogger()
    with SimulatedGPU() as gpu:
        values = [torch.tensor(value).to(DEVICE) for value in (1.0, 3.0)]
        gpu.waits.clear()
        for value in values:
            logger.log_value("x", value, **how)
        assert not gpu.waits
        found = logger.reduce()["x"]
    assert type(found) is float and found == expected


def test_paths_are_nested_in_any_order():
    flat = {("a", "x"): 1, ("b",): 2, ("a", "y", "z"): 3, ("a", "y", "w"): 4, ("c", "x"): 5, ("a", "v"): 6}
    assert nest(flat) == {"a": {"x": 1, "y": {"z": 3, "w": 4}, "v": 6}, "b": 2, "c": {"x": 5}}
    assert dict(flatten(nest(flat))) == flat
