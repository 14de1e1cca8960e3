"""The sections that a config file has for the three services."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

API_KEY_ENV = "RL_API_KEY"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _setting(default: Any, doc: str, **limits: Any) -> Any:
    return Field(default, description=doc, **limits)


class ServerSettings(_Section):
    host: str = _setting("127.0.0.1", "The address to listen on. Any but loopback needs an API key.", min_length=1)
    port: int = _setting(8000, "The port to listen on. 0 takes a free one.", ge=0, le=65535)
    name: str | None = _setting(None, "The model's name in requests. None means `rl_module.model`.")
    api_key_env: str = _setting(API_KEY_ENV, "The environment variable with the key, for the server and its clients.")
    max_request_bytes: int = _setting(4 << 20, "The largest request.", ge=1)
    max_queue: int = _setting(1024, "The most replies waiting or under way, or sessions of a task server.", ge=1)
    idle_timeout_s: float = _setting(300.0, "A task server drops a session that is idle for this long.", gt=0)


class OrchestratorSettings(_Section):
    servers: list[str] = _setting([], "URLs of `rl serve`, which `rl train` fills in. With none, it generates itself.")
    stale_servers: list[str] = _setting([], "URLs of the `rl serve` processes of the stale pool.")
    wait_for_trainer: bool = _setting(
        True, "Pause at `max_lag`. If False, write all `max_steps` batches, however old their weights, and exit."
    )
    trainer_timeout_s: float = _setting(1800.0, "The longest pause for the trainer at `max_lag`.", gt=0)
    server_timeout_s: float = _setting(
        300.0, "The longest wait for a server that is away or full. In `rl eval` the default is 30.", gt=0
    )


class TrainerSettings(_Section):
    generated_batches: bool = _setting(
        False, "Train on random batches, with no orchestrator. It saves into `generated/` of any `save_path`."
    )
    keep_batches: bool = _setting(False, "Keep the batches that a checkpoint has trained on.")
    batch_timeout_s: float = _setting(1800.0, "The longest wait for a batch.", gt=0)
