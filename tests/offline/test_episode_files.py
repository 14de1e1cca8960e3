"""Recording episodes, and reading them back."""

import json
import zlib
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings

import rl
from rl.cli.main import main
from rl.data import tree
from rl.offline import Episode, EpisodeWriter, episode_files, read_episodes
from tests.core.rl_module.test_spaces import ACTIONS, OBSERVATIONS, AnySpaces, FewLegal
from tests.damage import damaged_bytes
from tests.helpers import MODULE, THREE_MOVES, Counter, box, record, same, scripted, small

FIXTURE = Path(__file__).parents[1] / "fixtures/episodes/cartpole-format-1.parquet"


def test_a_file_of_format_1_still_opens():
    first, second = read_episodes(FIXTURE)
    assert (len(first), first.terminated, len(second), second.terminated) == (8, True, 3, False)
    assert first.actions.tolist() == [1] * 8 and second.actions.tolist() == [0, 1, 0] and first.rewards.sum() == 8
    np.testing.assert_allclose(first.obs[0], [0.0137, -0.0230, -0.0459, -0.0483], atol=1e-4)
    assert first.obs.shape == (9, 4) and first.obs[-1, 2] < -0.2095 < first.obs[-2, 2]


@settings(max_examples=300)
@given(damaged_bytes(FIXTURE.read_bytes()))
def test_a_damaged_file_gives_its_episodes_or_an_error_that_names_it(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "damaged.parquet"
    path.write_bytes(content)
    try:
        found = list(read_episodes(path))
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert same(list(map(vars, found)), list(map(vars, read_episodes(FIXTURE))))


def test_a_newer_format_is_refused(tmp_path):
    table = pq.read_table(FIXTURE)
    text = json.dumps({"format_version": 2}).encode()
    pq.write_table(
        table.replace_schema_metadata({episode_files.HEADER: text, episode_files.CHECKSUM: str(zlib.crc32(text))}),
        tmp_path / "new.parquet",
    )
    with pytest.raises(ValueError, match="has format 2, and this version reads 1"):
        read_episodes(tmp_path)


@pytest.mark.parametrize("name", [*ACTIONS, *OBSERVATIONS])
def test_every_space_comes_back_as_the_env_saw_it_and_can_be_cloned(build, tmp_path, name):
    options, played = {"obs": (ACTIONS | OBSERVATIONS)[name], "act": ACTIONS.get(name, ACTIONS["discrete"])}, []
    config = small(AnySpaces, env_config=options).callbacks(on_episode_end=lambda episode, **_: played.append(episode))
    found = list(read_episodes(record(config, tmp_path, episodes=4)))
    for episode, original in zip(found, played, strict=True):
        assert (episode.id_, episode.terminated) == (original.id_, original.is_terminated)
        for own, rows in (episode.obs, original.observations), (episode.actions, original.actions):
            tree.tree_map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), own, tree.stack(rows))

    clone = build(small(None, "BC", input_=tmp_path, train_batch_size_per_learner=8))
    module = clone.get_module()
    assert (module.observation_space, module.action_space) == (options["obs"], options["act"])
    batch = clone.env_runner_group.sample(1)[MODULE]
    source = next(episode for episode in found if episode.id_ == batch.episode_ids[0])
    in_env = module.action_head.to_env(batch["actions"], normalize=True, clip=False)
    tree.tree_map(lambda a, b: np.testing.assert_allclose(a, b[batch["t"]], atol=1e-4), in_env, source.actions)
    clone.train()
    assert np.isfinite(clone.evaluate()["env_runners"]["action_logp_mean"])


@pytest.mark.parametrize("algo", ["PPO", "DQN"])
def test_a_training_run_records_whole_raw_episodes_and_none_of_its_evaluations(tmp_path, algo):
    options = {"length": 5, "end": "truncated", "reuse": True}
    connectors = [rl.MeanStdFilter(), rl.RewardScaling()]
    config = small(Counter, algo, env_config=options, env_to_module_connector=connectors, evaluation_interval=1)
    with config.offline_data(output=tmp_path).build() as trained:
        count = sum(trained.train()["env_runners"]["num_episodes"] for _ in range(2))
    found = [(e.obs[:, 0].tolist(), e.rewards.tolist(), e.terminated) for e in read_episodes(tmp_path / MODULE)]
    assert found == [([0, 1, 2, 3, 4, 5], [1] * 5, False)] * count and count == 24


def test_each_agent_of_a_game_has_its_own_episode(tmp_path):
    found = {e.agent_id: e for e in read_episodes(record(scripted(THREE_MOVES), tmp_path, episodes=1))}
    assert {agent: (e.obs[:-1, 0].tolist(), e.rewards.tolist(), e.terminated) for agent, e in found.items()} == {
        "a": ([0, 2], [0, 1], True),
        "b": ([1], [-1], True),
    }


@pytest.mark.parametrize("in_info", [False, True])
@pytest.mark.parametrize("algo", ["BC", "MARWIL"])
def test_masks_are_recorded_and_cloned(build, tmp_path, algo, in_info):
    record(small(FewLegal, env_config={"in_info": in_info}), tmp_path)
    for env in FewLegal, None:
        clone = build(small(env, algo, env_config={"in_info": in_info}, input_=tmp_path, evaluation_interval=1))
        assert 0 < clone.train()["learners"][MODULE]["policy_loss"] < 2 * np.log(3)


@pytest.mark.parametrize("env", ["CartPole-v1", "open_spiel:tic_tac_toe"])
def test_rl_eval_records(build, tmp_path, env):
    checkpoint = build(small(env, "PPO")).save(tmp_path / "checkpoint")
    assert main(["eval", checkpoint, "--episodes", "4", "--record", str(tmp_path / "data")]) == 0
    if env == "CartPole-v1":
        assert len(list(read_episodes(tmp_path / "data"))) == 4
        return
    own, others = (list(read_episodes(tmp_path / "data" / side)) for side in ("player", "opponent"))
    assert [e.agent_id for e in own] == [0, 1, 0, 1] and all(e.terminated for e in own)
    assert [e.rewards.sum() for e in own] == [-e.rewards.sum() for e in others]
    assert build(small(env, "MARWIL", input_=tmp_path / "data/player")).train()["learners"]


def test_the_writer_starts_new_files_and_keeps_what_it_has_when_given_a_bad_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_files, "FILE_BYTES", 2000)
    with pytest.raises(ValueError, match="one more observation"), EpisodeWriter(tmp_path, box(1), box(1)) as writer:
        for number in range(6):
            writer.add(Episode(np.zeros((3 - number // 5, 1)), np.zeros((2, 1)), np.zeros(2), True, number))
    assert len(list(tmp_path.iterdir())) == 3 and [e.id_ for e in read_episodes(tmp_path)] == [0, 1, 2, 3, 4]
