"""The sections that a config file has for the three services. docs/llm-services.md describes each setting."""

from pydantic import BaseModel, ConfigDict, Field

API_KEY_ENV = "RL_API_KEY"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ServerSettings(_Section):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    name: str | None = None
    api_key_env: str = API_KEY_ENV
    max_request_bytes: int = Field(4 << 20, ge=1)
    max_queue: int = Field(1024, ge=1)
    idle_timeout_s: float = Field(300.0, gt=0)


class OrchestratorSettings(_Section):
    servers: list[str] = []
    stale_servers: list[str] = []
    wait_for_trainer: bool = True
    trainer_timeout_s: float = Field(1800.0, gt=0)
    server_timeout_s: float = Field(300.0, gt=0)


class TrainerSettings(_Section):
    generated_batches: bool = False
    keep_batches: bool = False
    batch_timeout_s: float = Field(1800.0, gt=0)
