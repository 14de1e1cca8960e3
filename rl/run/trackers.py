"""Sending each result's numbers to Weights & Biases and MLflow."""

import json
import logging
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any

from rl.checkpoint import durable
from rl.errors import suggest
from rl.metrics import flatten

logger = logging.getLogger(__name__)

IDS = "trackers.json"
PAUSE_S = 300.0  # After a failure. A client retries for minutes, and training waits for it.
MLFLOW_OPTIONS = ("tracking_uri", "experiment_name", "run_name", "tags")


class _WandB:
    def __init__(self, options: dict[str, Any], settings: dict[str, Any], folder: Path | None, id_: str | None) -> None:
        import wandb

        own: dict[str, Any] = {
            "dir": folder,
            "name": folder and str(folder),
            "config": settings,
            "reinit": "create_new",
        }
        if id_:
            own |= {"id": id_, "resume": "allow"}
        self._run = wandb.init(**{**own, **options})
        self._run.define_metric("*", step_metric="step")
        self.id = self._run.id

    def log(self, numbers: dict[str, float], step: int) -> None:
        self._run.log({**numbers, "step": step})

    def close(self) -> None:
        self._run.finish()


class _MLflow:
    """It has a client of its own, and leaves the user's active run alone."""

    def __init__(self, options: dict[str, Any], settings: dict[str, Any], folder: Path | None, id_: str | None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag
        from mlflow.exceptions import MlflowException

        uri, name = options.get("tracking_uri"), options.get("experiment_name", "rl")
        self._client = client = MlflowClient(uri and str(uri))
        run = None
        if id_:
            with suppress(MlflowException):  # The run has moved to another server.
                run = client.get_run(id_)
                client.update_run(id_, "RUNNING")
        if run is None:
            if client.get_experiment_by_name(name) is None:
                with suppress(MlflowException):  # Another seed was quicker.
                    client.create_experiment(name)
            experiment: Any = client.get_experiment_by_name(name)
            run_name = options.get("run_name", folder and str(folder))
            run = client.create_run(experiment.experiment_id, tags=options.get("tags"), run_name=run_name)
        self.id, before = run.info.run_id, run.data.params
        texts = {_mlflow_name(key): str(value)[:500] for key, value in settings.items()}
        params = [Param(key, text) for key, text in texts.items() if key not in before]
        # A parameter cannot change, and a resumed run's settings can.
        changed = [RunTag(key, text) for key, text in texts.items() if before.get(key, text) != text]
        client.log_batch(self.id, params=params, tags=changed)

    def log(self, numbers: dict[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client.log_batch(self.id, [Metric(_mlflow_name(key), value, now, step) for key, value in numbers.items()])

    def close(self) -> None:
        self._client.set_terminated(self.id)


KINDS: dict[str, Any] = {"wandb": _WandB, "mlflow": _MLflow}


class Trackers:
    """Those that the config asks for. One that fails while training costs its own points, and nothing else."""

    def __init__(self, config: Any, enabled: bool = True) -> None:
        self._config = config
        self._wanted = {name: config[name] for name in KINDS if enabled and config[name] is not None}
        self._running: dict[str, Any] = {}
        self._paused_until: dict[str, float] = {}
        for name in self._wanted:
            if not find_spec(name):
                raise ValueError(f"reporting({name}=...) needs the package. Install it: pip install {name}")
        for key in self._wanted.get("mlflow", ()):
            if key not in MLFLOW_OPTIONS:
                raise ValueError(
                    f"reporting(mlflow=...) has no option {key!r}.{suggest(key, MLFLOW_OPTIONS, 'Options')}"
                )

    def start(self, folder: Path | None = None) -> None:
        """Only the first call counts. A run's `folder` keeps the trackers' ids, so that a resumed run is still one."""
        if len(self._running) == len(self._wanted):
            return
        ids = _read_ids(folder) if folder else {}
        for name in [name for name in self._wanted if name not in self._running]:
            try:
                self._running[name] = KINDS[name](dict(self._wanted[name]), self._settings(), folder, ids.get(name))
            except Exception as error:
                raise ValueError(f"reporting({name}=...) cannot start: {_in_one_line(error)}") from error
        if folder:
            ids |= {name: tracker.id for name, tracker in self._running.items()}
            durable.replace_file(folder / IDS, json.dumps(ids).encode())

    def log(self, result: Mapping[str, Any], step: int) -> None:
        if not self._wanted:
            return
        self.start()
        leaves = (("/".join(map(str, path)), value) for path, value in flatten(result))
        numbers = {key: float(value) for key, value in leaves if isinstance(value, Real) and math.isfinite(value)}
        for name, tracker in self._running.items():
            if time.monotonic() < self._paused_until.get(name, 0):
                continue
            try:
                tracker.log(numbers, step)
            except Exception as error:
                self._paused_until[name] = time.monotonic() + PAUSE_S
                logger.warning("%s failed (%s). It gets no results for %g s.", name, _in_one_line(error), PAUSE_S)

    def close(self) -> None:
        while self._running:
            name, tracker = self._running.popitem()
            try:
                tracker.close()
            except Exception as error:
                logger.warning("%s could not be closed (%s).", name, _in_one_line(error))

    def _settings(self) -> dict[str, Any]:
        """Plain values only. The trackers' own options may hold a password."""

        def is_plain(value: Any) -> bool:
            if isinstance(value, list | tuple):
                return len(value) <= 32 and all(map(is_plain, value))
            return isinstance(value, Real | str | None)

        left_out = (*KINDS, *self._config.driver_only)
        settings = {name: value for name, value in self._config.to_dict().items() if name not in left_out}
        plain = {".".join(map(str, path)): value for path, value in flatten(settings) if is_plain(value)}
        return {"algo": self._config["algo_class"].__name__, **plain}


def _read_ids(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / IDS).read_bytes())) if (folder / IDS).exists() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{folder / IDS} is damaged ({error}). Delete it.") from error


def _mlflow_name(key: str) -> str:
    """MLflow takes only some characters, and nothing that would leave a folder if it were a path."""
    return "/".join(re.sub(r"^\.*$|[^\w\-. ]", "_", part) for part in key[:240].split("/"))


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400] or type(error).__name__
