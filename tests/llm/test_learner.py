"""The gradient: against a naive one and TRL's, however the batch is cut."""

import itertools

import pytest
import torch
import transformers

import rl
from rl.algorithms.sft.sft import SFTLearner
from rl.core.learner.settings import Settings
from rl.llm.model.sharding import whole
from tests.llm.helpers import MODULE, chat, grpo, made_up_batch, plain_logprobs

LOSSES = ["clipped", "dual_clip", "gspo", "cispo", "masked"]
REDUCTIONS = ["token-mean", "seq-mean", "fixed-length"]


class Probing:
    """Keeps each update's gradient, and changes no weight."""

    def accumulate_gradients(self, module_id, minibatch):
        self.passes = 0
        super().accumulate_gradients(module_id, minibatch)
        trained = self.module[module_id].state_dict(keep_vars=True)
        self.gradient = torch.cat([whole(parameter.grad).flatten() for parameter in trained.values()])

    def forward(self, module_id, micro_batch):
        self.passes += 1
        return super().forward(module_id, micro_batch)


class Probe(Probing, rl.GRPOLearner):
    pass


def group_for(**settings):
    """Its weights have moved away from the reference's."""
    group = grpo(**{"learner_class": Probe, "lr": 0, "kl_coeff": 0.1, **settings}).build_learner_group()
    noise = torch.Generator().manual_seed(0)
    weights = group.get_weights()[MODULE]
    group.set_weights({MODULE: {k: w + 0.02 * torch.randn(w.shape, generator=noise) for k, w in weights.items()}})
    return group


def update(group, batch, **settings):
    """The gradient, the results and the number of micro-batches, under other settings."""

    def configure(learner):
        learner.module_configs[MODULE] = Settings(vars(learner.config) | settings)

    group._workers.on_each(configure)
    results = group.update({MODULE: batch})[MODULE]
    gradient, passes = group._workers.on_each(lambda learner: (learner.gradient, learner.passes))[0]
    return gradient, results, passes


@pytest.fixture(scope="module")
def alone():
    with group_for(entropy_coeff=0.01, temperature=0.7) as group:
        yield group


@pytest.mark.parametrize(("loss", "mode"), list(itertools.product(LOSSES, REDUCTIONS)))
def test_micro_batches_do_not_change_the_gradient(alone, loss, mode):
    batch = made_up_batch(episodes=6)
    one, two, eight = (
        update(alone, batch, loss=loss, loss_reduce_mode=mode, max_tokens_per_micro_batch=budget)
        for budget in (999, 20, 1)
    )
    assert one[2] == 1 < two[2] < eight[2] == 8 and one[0].norm() > 0.01
    for gradient, results, _ in (two, eight):
        assert torch.allclose(gradient, one[0], atol=1e-5) and results == pytest.approx(one[1], abs=1e-5, rel=1e-6)


class SupervisedProbe(Probing, SFTLearner):
    pass


@pytest.mark.parametrize("learners", [0, pytest.param(2, marks=[pytest.mark.large, pytest.mark.ray])])
def test_micro_batches_and_learners_do_not_change_the_supervised_gradient(learners):
    config = rl.SFTConfig().rl_module(model="tiny").environment(data=[{"prompt": "q", "completion": "a"}])
    config.training(learner_class=SupervisedProbe, lr=0).debugging(seed=0)
    batch = made_up_batch(episodes=6)
    with config.build_learner_group() as one, config.learners(num_learners=learners).build_learner_group() as other:
        for mode in REDUCTIONS[:2]:
            expected, _, passes = update(one, batch, loss_reduce_mode=mode, max_tokens_per_micro_batch=999)
            assert passes == 1 and expected.norm() > 0.01
            for budget in 40, 1:
                found = update(other, batch, loss_reduce_mode=mode, max_tokens_per_micro_batch=budget)[0]
                assert torch.allclose(found, expected, atol=1e-5), (mode, budget)


@pytest.mark.parametrize("mode", REDUCTIONS)
def test_the_gradient_is_that_of_plain_forward_passes(alone, mode):
    batch, reference = made_up_batch(), grpo().blueprint().build().to_transformers()
    model = alone.foreach_learner(lambda learner: learner.module[MODULE].to_transformers())[0]
    by_episode = {}
    for segment in (batch.segments(n, n + 1) for n in range(len(batch.terminated))):
        tokens, mask = segment["tokens"].tolist(), torch.tensor(segment["loss_mask"][1:])
        logp, reference_logp = (plain_logprobs(each, tokens, 0.7)[mask] for each in (model, reference))
        logits = model(input_ids=torch.tensor([tokens])).logits[0, :-1][mask] / 0.7
        ratio, a = (logp - torch.tensor(segment["action_logp"][1:])[mask]).exp(), segment["advantages"][0]
        loss = torch.maximum(-a * ratio, -a * ratio.clamp(0.8, 1.2)) + 0.1 * (
            (reference_logp - logp).exp() - (reference_logp - logp) - 1
        )
        loss = loss - 0.01 * torch.distributions.Categorical(logits=logits).entropy()
        by_episode.setdefault(segment.episode_ids[0], []).append(loss)
    episodes = [torch.cat(losses) for losses in by_episode.values()]
    expected = {
        "token-mean": torch.cat(episodes).mean(),
        "seq-mean": torch.stack([episode.mean() for episode in episodes]).mean(),
        "fixed-length": torch.cat(episodes).sum() / (len(episodes) * 4),
    }[mode]
    gradient, results, _ = update(alone, batch, loss="clipped", loss_reduce_mode=mode)
    assert results["total_loss"] == pytest.approx(expected.item(), abs=1e-5) and 0 < results["clip_fraction"] < 1
    naive = torch.cat([each.flatten() for each in torch.autograd.grad(expected, list(model.parameters()))])
    assert torch.allclose(gradient, naive, atol=1e-5)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"loss_type": "dapo"}, {"loss": "clipped", "loss_reduce_mode": "token-mean"}),
        ({"loss_type": "grpo"}, {"loss": "clipped", "loss_reduce_mode": "seq-mean"}),
        ({"loss_type": "dr_grpo"}, {"loss": "clipped", "loss_reduce_mode": "fixed-length", "fixed_length": 5}),
        (
            {"loss_type": "grpo", "importance_sampling_level": "sequence"},
            {"loss": "gspo", "loss_reduce_mode": "seq-mean"},
        ),
        ({"loss_type": "cispo", "epsilon_high": 1.5}, {"loss": "cispo", "cispo_cap": 1.5}),
    ],
    ids=["dapo", "grpo", "dr_grpo", "gspo", "cispo"],
)
def test_loss_and_gradient_equal_trls(alone, tmp_path, theirs, ours):
    import datasets
    import trl

    whole_batch = made_up_batch()
    segments = [whole_batch.segments(n, n + 1) for n in range(len(whole_batch.terminated))]
    segments = [segment for segment in segments if segment.episode_ids[0] % 3]  # TRL has one sequence per episode.
    model = alone.foreach_learner(lambda learner: learner.module[MODULE].to_transformers())[0]
    reference = grpo().blueprint().build().to_transformers()

    def padded(values):
        return torch.nn.utils.rnn.pad_sequence([torch.as_tensor(value) for value in values], batch_first=True)

    inputs = {
        "prompt_ids": padded(segment["tokens"][:3] for segment in segments),
        "prompt_mask": torch.ones(len(segments), 3, dtype=torch.long),
        "completion_ids": padded(segment["tokens"][3:] for segment in segments),
        "completion_mask": padded(segment["loss_mask"][3:] for segment in segments).long(),
        "old_per_token_logps": padded(segment["action_logp"][3:] for segment in segments),
        "ref_per_token_logps": padded(plain_logprobs(reference, s["tokens"], 0.7)[2:].detach() for s in segments),
        "advantages": torch.tensor([segment["advantages"][0] for segment in segments]),
    }
    options = {"epsilon_high": 0.28, "temperature": 0.7, "max_completion_length": 5, "use_bias_correction_kl": False}
    args = trl.GRPOConfig(
        tmp_path, use_cpu=True, bf16=False, activation_checkpointing=False, report_to=[], **options | theirs
    )
    data = datasets.Dataset.from_dict({"prompt": ["q"]})
    trainer = trl.GRPOTrainer(model, lambda **_: [0], args, data, processing_class=chat().tokenizer)
    trainer.beta = 0.1  # Given earlier, it would load a reference model of its own.
    model.eval()
    expected = trainer._compute_loss(model, {**inputs, "num_items_in_batch": inputs["completion_mask"].sum()})
    their_gradient = torch.cat([each.flatten() for each in torch.autograd.grad(expected, list(model.parameters()))])
    gradient, results, _ = update(
        alone, rl.Batch.concat(segments), clip_ratio_low=0.2, clip_ratio_high=0.28, entropy_coeff=0, **ours
    )
    assert results["total_loss"] == pytest.approx(expected.item(), abs=1e-5)
    assert torch.allclose(gradient, their_gradient, atol=1e-5) and gradient.norm() > 0.01


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_gradient_checkpointing_and_bfloat16_keep_the_gradient(lora_rank):
    def gradient(**settings):
        with group_for(lora_rank=lora_rank, **settings) as group:
            assert {weight.dtype for weight in group.get_weights()[MODULE].values()} == {torch.float32}
            return update(group, made_up_batch(), loss="cispo")[0]

    plain = gradient()
    assert torch.allclose(gradient(gradient_checkpointing=True), plain, atol=1e-6)
    assert 0 < (gradient(dtype="bfloat16") - plain).norm() < 0.1 * plain.norm()


def test_logits_are_computed_only_before_sampled_tokens(alone):
    shapes, batch = [], made_up_batch()
    head = alone.foreach_learner(lambda learner: learner.module[MODULE].model.lm_head)[0]
    with head.register_forward_hook(lambda module, inputs, output: shapes.append(output.shape[1])):
        update(alone, batch)
    assert len(shapes) == 1 and shapes[0] <= batch["loss_mask"].sum() < len(batch)


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_the_reference_of_a_trained_adapter_is_that_adapter(tmp_path, build, lora_rank):
    first = build(grpo(lora_rank=2, lr=0.02, kl_coeff=0.1))
    assert [first.train()["learners"][MODULE]["kl_loss"] > 1e-6 for _ in range(2)] == [False, True]
    assert first.learner_group.foreach_learner(lambda learner: learner.references) == [{}]
    folder = first.export(tmp_path)
    second = build(grpo(model=f"{folder}/adapter", lora_rank=lora_rank, kl_coeff=0.1))
    expected = plain_logprobs(first.get_module(), [5, 6, 7])
    for model in (second.get_module(), transformers.AutoModelForCausalLM.from_pretrained(folder)):
        assert torch.allclose(plain_logprobs(model, [5, 6, 7]), expected, atol=1e-4)
    assert second.train()["learners"][MODULE]["kl_loss"] == 0


def test_a_gradient_that_is_not_finite_is_skipped_and_counted():
    batch = made_up_batch()
    batch["advantages"][:] = float("nan")
    with group_for(lr=0.1) as group:
        before = group.get_weights()[MODULE]
        assert group.update({MODULE: batch})[MODULE]["num_non_finite_gradients_skipped"] == 1
        assert all(torch.equal(weight, before[name]) for name, weight in group.get_weights()[MODULE].items())


@pytest.mark.ray
@pytest.mark.parametrize(
    "settings",
    [{}, pytest.param({"lora_rank": 2, "gradient_checkpointing": True}, marks=pytest.mark.large)],
    ids=["full", "lora"],
)
def test_two_sharded_learners_equal_one(settings):
    def close(first, second):
        ours, theirs = first.get_weights()[MODULE], second.get_weights()[MODULE]
        return all(torch.allclose(weight, theirs[name], atol=1e-5) for name, weight in ours.items())

    settings = {"lr": 1e-4, "bucket_bytes": 5000, "entropy_coeff": 0.01, **settings}
    with group_for(**settings) as one, group_for(num_learners=2, **settings) as two:
        assert all(
            two._workers.on_each(
                lambda learner: all(hasattr(p, "to_local") for p in learner.module[MODULE].parameters())
            )
        )
        cases = [(made_up_batch(episodes=3), *case) for case in itertools.product(LOSSES, REDUCTIONS)]
        for batch, loss, mode in [*cases, (made_up_batch().segments(2, 3), "clipped", "token-mean")]:  # An empty shard.
            two.set_weights(one.get_weights())
            mine, theirs = (
                update(g, batch, loss=loss, loss_reduce_mode=mode, max_tokens_per_micro_batch=12) for g in (one, two)
            )
            assert torch.allclose(mine[0], theirs[0], atol=1e-5), (loss, mode)
            assert mine[1]["total_loss"] == pytest.approx(theirs[1]["total_loss"], abs=1e-5)
        assert close(one, two) and len(two.handles[MODULE].packed.buckets) > 2
        for source, target in ((two, one), (one, two)):  # Optimisers move between any numbers of learners.
            update(source, made_up_batch(1))
            target.set_state(source.get_state())
            update(source, made_up_batch(2)), update(target, made_up_batch(2))
            assert close(one, two)
