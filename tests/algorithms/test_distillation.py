import pytest
import torch
from transformers import AutoModelForCausalLM

from rl.llm import Task, make_tiny_model
from tests.llm.helpers import MODULE, grpo

UNREWARDED = Task("t", ["a", "bcd"])


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("teacher"), width=32, seed=1)


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_the_loss_and_its_gradient_equal_trls(teacher, beta):
    trl = pytest.importorskip("trl.experimental.gkd")
    with grpo(UNREWARDED, teacher=teacher, distill_beta=beta, temperature=0.7).build() as algo:
        models = algo.get_module().to_transformers(), AutoModelForCausalLM.from_pretrained(teacher)
        ours = algo.train()["learners"][MODULE]
        sequences = [rollout.sequences[0] for rollout in algo.env_runner_group.last_rollouts]
    logits = [
        torch.cat([model(torch.tensor([s.tokens])).logits[0, :-1][s.mask[1:]] for s in sequences]) for model in models
    ]
    theirs = trl.GKDTrainer.generalized_jsd_loss(logits[0], logits[1].detach(), beta=beta, temperature=0.7)
    theirs.backward()
    assert ours["total_loss"] == pytest.approx(theirs.item(), abs=1e-5) == ours["distill_loss"]
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in models[0].parameters()])
    assert ours["gradients_default_optimizer_global_norm"] == pytest.approx(norm.item(), rel=1e-4)


def test_alone_it_brings_the_student_to_the_teacher(teacher):
    with grpo(UNREWARDED, teacher=teacher, max_steps=20, lr=3e-3).build() as algo:
        losses = [result["learners"][MODULE]["distill_loss"] for result in algo.fit()]
    assert losses[-1] < 0.7 * losses[0]


def test_it_adds_to_the_policy_loss(teacher):
    with grpo(teacher=teacher, distill_coeff=0.5, loss_reduce_mode="seq-mean", num_epochs=2).build() as algo:
        own = algo.train()["learners"][MODULE]
    assert abs(own["policy_loss"]) > 1e-4
    assert own["total_loss"] == pytest.approx(own["policy_loss"] + 0.5 * own["distill_loss"], abs=1e-6)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="same tokenizer"):
        grpo(teacher=make_tiny_model(tmp_path, words=["more"])).build()
    with pytest.raises(ValueError, match="unless teacher is set"):
        grpo(distill_beta=0.5).build()
    with pytest.raises(ValueError, match="reward_funcs"):
        grpo(UNREWARDED).build()
