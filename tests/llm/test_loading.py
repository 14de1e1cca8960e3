"""The ways to name a model and its adapters, and what is saved of them."""

import json
import shutil

import peft
import pytest
import torch
import transformers

import rl
from rl.checkpoint.checkpoint import Checkpoint, NeedsTrust
from rl.llm import make_tiny_model
from rl.llm.model import pretrained
from tests.llm.helpers import MODULE, chat, grpo, plain_logprobs

OWN_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM


class OwnConfig(LlamaConfig):
    model_type = "own"


class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def load(path, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(path, **options)


def sft(**settings):
    own = {"model": "tiny", "data": [{"prompt": "Hi", "completion": "Hello"}], "console": False, "seed": 0}
    return rl.SFTConfig().update_from_dict(own | {"lr": 1e-3, "prompts_per_batch": 2} | settings)


def same(first, second, atol=0.0):
    ours, theirs = (algo.learner_group.get_weights()[MODULE] for algo in (first, second))
    return all(torch.allclose(weight, theirs[name], atol=atol, rtol=0) for name, weight in ours.items())


def test_an_export_equals_base_plus_adapter_in_bfloat16_too(tmp_path, build):
    base = make_tiny_model(tmp_path / "base")
    load(base).bfloat16().save_pretrained(base)
    algo = build(sft(model=base, lr=1e-6, lora_rank=4, dtype="bfloat16"))
    algo.train()
    out, start = algo.export(tmp_path / "out"), load(base, dtype=torch.float32).state_dict()
    expected = peft.PeftModel.from_pretrained(load(base, dtype=torch.float32), f"{out}/adapter").merge_and_unload()
    assert all(torch.equal(weight, expected.state_dict()[name]) for name, weight in load(out).state_dict().items())
    assert any(not torch.equal(weight, start[name]) for name, weight in expected.state_dict().items())


def test_an_export_stops_where_its_template_ends_a_turn(tmp_path, build):
    template = chat().tokenizer.chat_template.replace("<|end|>", "<|tool|>")
    out = build(sft(chat_template=template)).export(tmp_path)
    assert load(out).generation_config.eos_token_id == [0, *chat().encode("<|tool|>")]


@pytest.mark.parametrize("more", [{}, {"use_dora": True}, {"modules_to_save": ["norm"]}])
def test_a_peft_config_trains_against_the_model_as_loaded(tmp_path, build, caplog, more):
    lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], lora_dropout=0.5, **more)
    algo = build(grpo(peft_config=lora, kl_coeff=0.1, lr=0.02))
    first, second = (algo.train()["learners"][MODULE] for _ in range(2))
    assert first["kl_loss"] < 1e-8 < second["kl_loss"] and second["mismatch_kl"] < 1e-7
    assert "lora_dropout is turned off" in caplog.text
    assert not any("k_proj" in name for name in algo.learner_group.get_weights()[MODULE])
    assert Checkpoint(algo.save(tmp_path)).object("config", "peft_config")["r"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"peft_config": {"rank": 2}}, "peft_config has no setting 'rank'"),
        ({"peft_config": {"r": 2}, "lora_rank": 2}, "lora_rank has no effect"),
        ({"peft_config": {"init_lora_weights": "pissa"}}, "init_lora_weights"),
        ({"peft_config": peft.IA3Config()}, "Give a peft.LoraConfig"),
        ({"revision": "v2"}, "the model is a folder"),
        ({"model": 3}, "model"),
        ({"num_learners": 2, "num_gpus_per_learner": 0.5}, "share a GPU, which NCCL refuses"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sft(**settings).build()


def test_a_revision_reaches_every_download(tmp_path, monkeypatch):
    folder, asked = make_tiny_model(tmp_path), []

    def download(name, filename, revision=None):
        asked.append(revision)
        return (tmp_path / filename) if (tmp_path / filename).exists() else None

    monkeypatch.setattr(pretrained, "_from_the_hub", download)
    for kind in transformers.AutoConfig, transformers.AutoTokenizer, transformers.AutoModelForCausalLM:

        def from_pretrained(name, revision="unasked", real=kind.from_pretrained, **options):
            asked.extend([revision] * (name != folder))
            return real(folder, **options)

        monkeypatch.setattr(kind, "from_pretrained", from_pretrained)
    config = sft(model="someone/model", revision="v2")
    config.make_chat(), config.blueprint().build()
    assert set(asked) == {"v2"}


def test_a_loaded_model_is_trained_as_it_is_now_and_its_run_resumes(tmp_path, build):
    model = load(make_tiny_model(tmp_path / "base"))
    model.lm_head.weight.data.mul_(2)
    config = sft(model=model, save_path=tmp_path / "run", max_steps=1, lr=0)
    with config.build() as algo:
        algo.fit()
        assert torch.allclose(plain_logprobs(algo.get_module(), [5, 6, 7]), plain_logprobs(model, [5, 6, 7]))
    with config.build() as algo:
        assert algo.iteration == 1 and algo.config.model == str(tmp_path / "run" / "initial_model")
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=3, target_modules=["q_proj"]))
    weights = build(sft(model=adapted, tokenizer=chat().tokenizer)).learner_group.get_weights()[MODULE]
    assert {min(weight.shape) for weight in weights.values()} == {3}


def test_a_models_own_code_runs_only_when_trusted(tmp_path, build, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder = tmp_path / "model"
    make_tiny_model(folder)
    (folder / "own.py").write_text(OWN_CODE)
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(ValueError, match=r"rl_module\(trust_remote_code=True\)"):
        sft(model=folder).build()
    algo = build(sft(model=folder, trust_remote_code=True))
    algo.train()
    saved = algo.save(tmp_path / "saved")
    for opening in (rl.SFT.from_checkpoint, lambda path: Checkpoint(path).object("modules")):
        with pytest.raises(NeedsTrust):
            opening(saved)
    with rl.SFT.from_checkpoint(saved, trust=True) as again:
        assert same(algo, again)
    settings = {"model": folder, "trust_remote_code": True, "save_path": tmp_path / "run", "max_steps": 1}
    for steps in (1, 0):
        with sft(**settings).build() as algo:
            assert len(algo.fit()) == steps


def test_a_run_resumes_with_its_model_wherever_that_is_and_with_no_other(tmp_path):
    first, other = make_tiny_model(tmp_path / "a"), make_tiny_model(tmp_path / "b", seed=1)
    with sft(model=first, save_path=tmp_path / "run", max_steps=1).build() as algo:
        algo.fit()
    with pytest.raises(ValueError, match=r"was started from model=.*/a', and model=.*/b' is another"):
        sft(model=other, save_path=tmp_path / "run").build()
    with sft(model=shutil.move(first, tmp_path / "moved"), save_path=tmp_path / "run").build() as algo:
        assert algo.iteration == 1


@pytest.mark.ray
@pytest.mark.large
def test_two_learners_save_their_shards_and_any_number_goes_on_from_them(tmp_path, build):
    base = make_tiny_model(tmp_path / "base")
    load(base).bfloat16().save_pretrained(base)
    one, two = build(sft(model=base)), build(sft(model=base, num_learners=2))
    assert same(one, two)
    for _ in range(2):  # The second replaces the first.
        one.train(), two.train()
        two.save(tmp_path / "saved")
    (shards,) = (tmp_path / "saved").glob("shards-*")
    learner = Checkpoint(tmp_path / "saved").state("learner_group", "learner")
    assert [path.suffix for path in shards.iterdir()] == [".safetensors"] * 2 and not learner["modules"]
    assert set(learner["optimizers"][MODULE]["default_optimizer"]["state"][0]) == {"step"}
    alone = build(sft(model=base))
    two.train()
    for algo in alone, two:
        algo.restore(tmp_path / "saved")
    for algo in one, alone, two:
        algo.train()
    assert same(one, alone, 1e-5) and same(one, two, 1e-5)
    next(shards.iterdir()).unlink()
    with pytest.raises(ValueError, match="is damaged"):
        alone.restore(tmp_path / "saved")
