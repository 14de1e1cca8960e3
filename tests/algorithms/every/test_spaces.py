import numpy as np
import pytest
from gymnasium import spaces

import rl
from tests.algorithms.families import EVERY, OFFLINE, ONLY_BOX
from tests.core.rl_module.test_spaces import ACTIONS, OBSERVATIONS, AnySpaces, FewLegal
from tests.helpers import MODULE, ONLINE, all_finite, small

EVERYTHING = spaces.Dict({name.replace(" ", "_"): space for name, space in (ACTIONS | OBSERVATIONS).items()})
EVERY_ACTION = spaces.Tuple(list(ACTIONS.values()))
TAKEN = {"DQN": [ACTIONS["discrete"]], "SAC": [ACTIONS[name] for name in ("discrete", "scalar", "matrix")]}
TAKEN |= dict.fromkeys(("IQL", "CQL"), TAKEN["SAC"][::2]) | dict.fromkeys(ONLY_BOX, TAKEN["SAC"][1:])


@pytest.mark.parametrize("lstm", [False, True])
@pytest.mark.parametrize("algo", EVERY)
def test_all_kinds_of_space_at_once(build, config_for, tmp_path, algo, lstm):
    model = {"fcnet_hiddens": [8], "conv_filters": [[2, 4, 4]]}
    model |= {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 2} if lstm else {}
    for actions in TAKEN.get(algo, [EVERY_ACTION]):
        config = config_for(AnySpaces, algo, env_config={"obs": EVERYTHING, "act": actions}, model_config=model)
        trained = build(config.training(train_batch_size_per_learner=32))
        result = trained.train()["learners"][MODULE]
        assert result["num_module_steps_trained"] > 0 and result["num_non_finite_gradients_skipped"] == 0
        assert actions.contains(rl.load_policy(trained.save(tmp_path)).act(EVERYTHING.sample()))


@pytest.mark.parametrize("in_info", [False, True])
@pytest.mark.parametrize("algo", [algo for algo in OFFLINE if algo not in ONLY_BOX])
def test_a_clone_takes_no_illegal_action(build, config_for, tmp_path, algo, in_info):
    trained = build(config_for(FewLegal, algo, env_config={"in_info": in_info}, evaluation_interval=1))
    assert np.isfinite(list(trained.train()["learners"][MODULE].values())).all() and all_finite(trained.get_weights())
    policy, env = rl.load_policy(trained.save(tmp_path)), FewLegal({"in_info": in_info})
    for seed in range(20):
        obs, info = env.reset(seed=seed)
        assert env.mask[policy.act(obs, action_mask=info.get("action_mask"), explore=bool(seed % 2))]


@pytest.mark.parametrize("in_info", [False, True])
@pytest.mark.parametrize("algo", ONLINE)
def test_a_live_step_with_nothing_legal_is_an_error(build, algo, in_info):
    with pytest.raises(ValueError, match="action_mask allows nothing"):
        build(small(FewLegal, algo, env_config={"in_info": in_info, "most": 0})).train()
