from pathlib import Path

import pytest
import torch

import rl
from rl.llm import make_tiny_model
from tests.llm.helpers import MODULE
from tests.llm.test_grpo import fixture_config

TEXTS = [("Sky?", "blue", "a kind of green"), ("Grass?", "green, mostly", "red"), ("Snow?", "white", "whiter")]
ROWS = [{"prompt": prompt, "chosen": chosen, "rejected": rejected} for prompt, chosen, rejected in TEXTS]


def said(role, text):
    return [{"role": role, "content": text}]


AS_MESSAGES = [
    {"prompt": said("user", p), "chosen": said("assistant", c), "rejected": said("assistant", r)} for p, c, r in TEXTS
]


def dpo(**settings):
    own = {"model": "tiny", "data": ROWS, "prompts_per_batch": 3, "lr": 1e-3, "console": False, "seed": 0}
    return rl.DPOConfig().update_from_dict(own | settings)


def second_step(config):
    with config.build() as algo:
        return [algo.train()["learners"][MODULE] for _ in range(2)][1]


@pytest.mark.parametrize(("loss", "label_smoothing"), [("sigmoid", 0), ("robust", 0.2), ("hinge", 0), ("ipo", 0)])
def test_the_loss_and_its_gradient_equal_trls(tmp_path, loss, label_smoothing):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    from transformers import AutoModelForCausalLM

    reference, shared = make_tiny_model(tmp_path / "reference"), {"beta": 0.3, "label_smoothing": label_smoothing}
    with dpo(model=reference, loss=loss, **shared, lr=1e-4).build() as algo:
        algo.train()
        trained = algo.export(tmp_path / "trained")
        ours = algo.train()["learners"][MODULE]
    args = trl.DPOConfig(tmp_path / "trl", loss_type=[loss], use_cpu=True, bf16=False, report_to=[], **shared)
    model, frozen = (AutoModelForCausalLM.from_pretrained(folder) for folder in (trained, reference))
    trainer = trl.DPOTrainer(model, frozen, args=args, train_dataset=datasets.Dataset.from_list(AS_MESSAGES))
    theirs = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    theirs.backward()
    assert ours["chosen_reward"] > ours["rejected_reward"] and ours["accuracy"] == pytest.approx(1)
    assert ours["total_loss"] == pytest.approx(theirs.item(), abs=1e-5)
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    assert ours["gradients_default_optimizer_global_norm"] == pytest.approx(norm.item(), rel=1e-4)


def test_the_form_of_the_rows_and_the_micro_batches_change_nothing():
    whole = [{side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in AS_MESSAGES]
    with_text = [{**row, "prompt": text[0]} for row, text in zip(whole, TEXTS)]
    expected = second_step(dpo())["total_loss"]
    for settings in ({"data": AS_MESSAGES}, {"data": whole}, {"data": with_text}, {"max_tokens_per_micro_batch": 1}):
        assert second_step(dpo(**settings))["total_loss"] == pytest.approx(expected, abs=1e-5)


def test_a_resumed_run_keeps_its_reference_and_its_place(tmp_path):
    settings = {"prompts_per_batch": 2, "lora_rank": 2, "lr": 1e-2}
    with dpo(**settings, save_path=tmp_path, max_steps=1).build() as algo:
        algo.fit()
    with dpo(**settings, save_path=tmp_path, max_steps=2).build() as algo:
        resumed = algo.fit()[0]["learners"][MODULE]
    assert resumed["total_loss"] == pytest.approx(second_step(dpo(**settings))["total_loss"], abs=1e-6)


@pytest.mark.large
def test_two_learners_with_unequal_shares_equal_one():
    settings = {"max_tokens_per_micro_batch": 1}
    two = second_step(dpo(**settings, num_learners=2, num_cpus_per_learner=0.5))
    assert two["total_loss"] == pytest.approx(second_step(dpo(**settings))["total_loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": [{"prompt": "p", "chosen": "a", "reject": "b"}]}, "Row 0 of data needs 'rejected'"),
        ({"data": [{"chosen": "a", "rejected": "b"}]}, "has no 'prompt'"),
        ({"label_smoothing": 0.1}, "unless loss is 'robust'"),
        ({"loss_reduce_mode": "seq-mean"}, "loss_reduce_mode has no effect"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        dpo(**settings).build()


def test_a_stored_checkpoint_opens_and_trains_on():
    with fixture_config("DPO").build() as algo:
        algo.restore(Path(__file__).parents[1] / "fixtures/checkpoints/DPO")
        result = algo.train()
    assert result["training_iteration"] == 2 and result["learners"][MODULE]["accuracy"] == 1
