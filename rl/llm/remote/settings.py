"""The sections that a config file has for the three services."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

API_KEY_ENV = "RL_API_KEY"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _setting(default: Any, doc: str, **limits: Any) -> Any:
    return Field(default, description=doc, **limits)


class ServerSettings(_Section):
    host: str = _setting(
        "127.0.0.1",
        "The address that the server listens on. Any address but a loopback one needs an API key.",
        min_length=1,
    )
    port: int = _setting(8000, "The port that the server listens on. 0 takes a free one.", ge=0, le=65535)
    name: str | None = _setting(None, "The model's name in API requests. None takes `rl_module.model`.")
    api_key_env: str = _setting(
        API_KEY_ENV, "The name of the environment variable that holds the API key, for the server and its clients."
    )
    max_request_bytes: int = _setting(
        4 << 20, "The size, in bytes, of the largest request body that the server accepts.", ge=1
    )
    max_queue: int = _setting(
        1024,
        "The largest number of replies that may be waiting or under way, or of open sessions on a task server. The "
        "server refuses further requests with status 429.",
        ge=1,
    )
    idle_timeout_s: float = _setting(
        300.0, "The seconds after which a task server (`rl serve --tasks`) drops an idle session.", gt=0
    )


class OrchestratorSettings(_Section):
    servers: list[str] = _setting(
        [],
        "The URLs of the `rl serve` processes that generate replies. `rl train` fills them in. With an empty list, "
        "the orchestrator generates replies itself.",
    )
    stale_servers: list[str] = _setting(
        [],
        "The URLs of the `rl serve` processes of the stale pool, which answers `rollout_stale_ratio` of the turns "
        "with older weights.",
    )
    wait_for_trainer: bool = _setting(
        True,
        "Pause the rollouts when they are `max_lag` batches ahead of the trainer. If False, the orchestrator writes "
        "all `max_steps` batches, however old their weights, and exits.",
    )
    trainer_timeout_s: float = _setting(
        1800.0, "The seconds that the orchestrator waits for the trainer's next weights, before it gives up.", gt=0
    )
    server_timeout_s: float = _setting(
        300.0,
        "The seconds that the orchestrator waits for a server that is unreachable or full, before it gives up. In "
        "`rl eval` the default is 30.",
        gt=0,
    )


class TrainerSettings(_Section):
    generated_batches: bool = _setting(
        False,
        "Train on random batches, to try the trainer without an orchestrator. With a `save_path`, it saves into "
        "`generated/` there.",
    )
    keep_batches: bool = _setting(
        False, "Keep every batch's file. If False, a batch is deleted once a checkpoint has been trained on it."
    )
    batch_timeout_s: float = _setting(
        1800.0, "The seconds that the trainer waits for the orchestrator's next batch, before it gives up.", gt=0
    )
