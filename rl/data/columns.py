"""The names of a batch's columns."""


class Columns:
    """Column names. They are RLlib's wherever it has one."""

    OBS = "obs"
    ACTIONS = "actions"
    REWARDS = "rewards"
    INFOS = "infos"
    ACTION_MASK = "action_mask"
    ACTION_DIST_INPUTS = "action_dist_inputs"
    ACTION_LOGP = "action_logp"
    VF_PREDS = "vf_preds"
    ADVANTAGES = "advantages"
    VALUE_TARGETS = "value_targets"
    STATE_IN = "state_in"
    STATE_OUT = "state_out"
    EMBEDDINGS = "embeddings"
    LOSS_MASK = "loss_mask"
    ENV_STATE = "env_state"
    T = "t"
    # In a draw from a replay: the inputs that followed, their value's weight, and each row's weight in the loss.
    NEXT = "next"
    DISCOUNTS = "discounts"
    WEIGHTS = "weights"
    NOISE = "noise"
    WEIGHTS_VERSION = "weights_seq_no"


DEFAULT_MODULE_ID = "default_policy"
