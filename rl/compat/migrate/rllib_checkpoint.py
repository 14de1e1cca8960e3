"""Reading a checkpoint of RLlib's. It is made of pickles, so reading it runs code from it."""

import io
import pickle
from importlib import import_module
from pathlib import Path
from typing import Any

from rl import compat
from rl.compat.migrate.source import compat_name
from rl.compat.paths import is_rllibs
from rl.extras import require_extra

MODULES = Path("learner_group", "learner", "rl_module")
CONSTRUCTOR = "class_and_ctor_args.pkl"


class _Translating(pickle.Unpickler):
    """Whatever names RLlib's classes gets ours, so the user's pickled classes and lambdas are migrated on the way."""

    def find_class(self, module: str, name: str) -> Any:
        own = compat_name(f"{module}.{name}")
        return getattr(compat, own) if own else super().find_class(module, name)


class RLlibCheckpoint:
    def __init__(self, path: Path) -> None:
        require_extra("rllib", "Reading a checkpoint of RLlib's")
        found = [path, *sorted(path.glob("checkpoint_*"), reverse=True)]  # A trial's folder stands for its latest.
        self.folder = next((folder for folder in found if is_rllibs(folder)), path)
        if not is_rllibs(self.folder):
            raise ValueError(f"{path} is no checkpoint of RLlib's. Give the folder that holds rllib_checkpoint.json.")
        if not (self.folder / MODULES).is_dir():
            raise ValueError(
                f"{path} has no {MODULES}. Give a whole algorithm's checkpoint, from RLlib's current API. "
                "Those of Policy and ModelV2 cannot be converted."
            )
        self.module_ids = sorted(entry.name for entry in (self.folder / MODULES).iterdir() if entry.is_dir())

    def read(self, *parts: str | Path) -> Any:
        file = self.folder.joinpath(*parts)
        try:
            return _Translating(io.BytesIO(file.read_bytes())).load()
        except Exception as error:
            raise ValueError(
                f"{file} cannot be read ({error!r:.200}). It is damaged or in msgpack format, or it names "
                "a module of yours: run this where your code can be imported."
            ) from error

    def constructor(self, *parts: str | Path) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        saved = self.read(*parts, CONSTRUCTOR)
        return saved["class"], *saved["ctor_args_and_kwargs"]

    def changed_settings(self, algorithm: str) -> dict[str, Any]:
        """Those that differ from RLlib's defaults."""
        from ray import cloudpickle

        config_class = getattr(import_module(f"ray.rllib.algorithms.{algorithm.lower()}"), f"{algorithm}Config")
        defaults = _Translating(io.BytesIO(cloudpickle.dumps(config_class().get_state()))).load()
        _, (settings,), _ = self.constructor()
        return {name: value for name, value in settings.items() if repr(value) != repr(defaults.get(name, value))} | {
            name: settings[name] for name in settings.keys() - defaults.keys()
        }

    def pipeline_folder(self) -> Path:
        inside = Path("env_runner", "env_to_module_connector")
        return inside if (self.folder / inside).is_dir() else Path(inside.name)

    def rllib_module(self, module_id: str) -> Any:
        from ray.rllib.core.rl_module import RLModule

        return RLModule.from_checkpoint(str((self.folder / MODULES / module_id).resolve()))
