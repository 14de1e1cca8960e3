"""A generator whose server reads each version as a whole model from a folder, as vLLM and SGLang do."""

import asyncio
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rl.core.rl_module.spec import Blueprint
from rl.llm.generation.sampling import Completion, Request
from rl.llm.model import pretrained
from rl.llm.model.module import export_model
from rl.llm.remote.generator import RemoteGenerator, root_of
from rl.llm.remote.http import Http
from rl.llm.remote.settings import API_KEY_ENV

# A server that was restarted has lost its weights. This is too short for a restart, so the run ends instead.
RETRY_S = 5.0


class DiskGenerator(RemoteGenerator):
    """New weights wait for the replies under way, and new requests for the weights: each reply is of one version.

    Args:
        url: The server, which must have been started with the model that is trained.
        folder: Where versions are written. The server must see it under the same path.
        api_key_env: The environment variable that holds the server's key, if it has one.
        timeout_s: The longest wait for one reply, or for one update.
        patience_s: The longest wait for the server to start.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        url: str,
        folder: str | os.PathLike[str],
        api_key_env: str = API_KEY_ENV,
        timeout_s: float = 600.0,
        patience_s: float = 300.0,
    ) -> None:
        super().__init__(blueprint, Http(root_of(url), api_key_env, timeout_s, min(RETRY_S, patience_s)))
        model = pretrained.ModelSource.of(blueprint.model_config)
        self.end_ids, self.version = sorted(pretrained.end_ids(model, pretrained.load_tokenizer(model))), 0
        self._folder, self._patience_s = Path(folder).expanduser().resolve(), patience_s
        self._export: _Export | None = None
        self._entrance, self._under_way = asyncio.Lock(), set[asyncio.Future[list[Completion]]]()

    async def greet(self) -> None:
        """Called once the server is up, before its first weights."""

    async def reload(self, path: str, version: int) -> None:
        raise NotImplementedError

    async def generate(self, requests: Sequence[Request]) -> list[Completion]:
        async with self._entrance:
            self._under_way.add(replies := asyncio.ensure_future(super().generate(requests)))
            replies.add_done_callback(self._under_way.discard)
        return await replies

    async def update(self, weights: Any, version: int) -> None:
        if self._export is None:
            await self.http.call("health", changes_state=False, patience_s=self._patience_s)
            await self.greet()
        export = await asyncio.to_thread(_exported, self.blueprint, weights, self._folder)
        async with self._entrance:
            if self._under_way:
                await asyncio.wait(self._under_way)
            await self.reload(str(export.path), version)
            self._export, self.version = export, version

    def close(self) -> None:
        super().close()
        self._export = None


class _Export:
    """A model's folder, with LoRA adapters merged in. It is removed when the last generator lets go of it."""

    def __init__(self, blueprint: Blueprint, weights: Any, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self._weights = Path(tempfile.mkdtemp(prefix="model-", dir=folder)), weights
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        export_model(blueprint, weights, self.path)
        for path in (self.path, *self.path.rglob("*")):  # The server may be another user's.
            path.chmod(folder.stat().st_mode & (0o777 if path.is_dir() else 0o666))


_exports = weakref.WeakValueDictionary[tuple[Path, int], _Export]()
_exporting = threading.Lock()


def _exported(blueprint: Blueprint, weights: Any, folder: Path) -> _Export:
    """Generators with one folder share one copy."""
    with _exporting:
        export = _exports[folder, id(weights)] = _exports.get((folder, id(weights))) or _Export(
            blueprint, weights, folder
        )
        return export
