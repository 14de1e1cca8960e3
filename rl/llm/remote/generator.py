"""What the generators behind HTTP share, and the client of `rl serve`."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

from rl.core.rl_module.spec import Blueprint
from rl.llm.generation.generator import GenerationFailed
from rl.llm.generation.sampling import Completion, Request
from rl.llm.model import pretrained
from rl.llm.remote.http import Http, Refused

WRONG_SET_UP = (401, 403, 404, 405)
LOAD_ATTEMPTS = 3


class RemoteGenerator:
    """A subclass defines `complete` and `update`. While it is holding, new weights wait."""

    def __init__(self, blueprint: Blueprint, http: Http) -> None:
        self.blueprint, self.http = blueprint, http
        self._vocabulary = (
            pretrained.load_config(pretrained.ModelSource.of(blueprint.model_config)).get_text_config().vocab_size
        )
        self._released = asyncio.Event()
        self._released.set()

    async def complete(self, request: Request) -> Completion:
        raise NotImplementedError

    async def update(self, weights: Any, version: int) -> None:
        raise NotImplementedError

    async def generate(self, requests: Sequence[Request]) -> list[Completion]:
        return list(await asyncio.gather(*map(self._checked, requests)))

    async def load(self, weights: Any, version: int) -> None:
        await self._released.wait()
        await self.update(weights, version)

    async def hold(self, holding: bool) -> None:
        (self._released.clear if holding else self._released.set)()

    def close(self) -> None:
        self.http.close()

    async def ask(self, route: str, body: Any) -> Any:
        """Sampling changes nothing, so it may be asked again. A refusal of this one request costs only its episode."""
        try:
            return (await self.http.call(route, body, changes_state=False)).json()
        except Refused as error:
            if error.status in WRONG_SET_UP:
                raise
            raise GenerationFailed(str(error)) from None
        except ValueError:
            raise GenerationFailed(f"The reply of {self.http} is not JSON.") from None

    async def _checked(self, request: Request) -> Completion:
        try:
            reply = await self.complete(request)
            if reply.finish not in ("stop", "length"):
                raise GenerationFailed(f"{self.http} ended a reply with {reply.finish!r}.")
            if not 0 < len(reply.tokens) == len(reply.logprobs) == len(reply.versions) <= request.max_tokens:
                raise GenerationFailed(f"{self.http} gave {len(reply.tokens)} ids and {len(reply.logprobs)} log-probs.")
            known = all(type(token) is int and 0 <= token < self._vocabulary for token in reply.tokens)
            if not (known and all(-math.inf < logprob < 1e-3 for logprob in reply.logprobs)):
                raise GenerationFailed(f"{self.http} gave ids or log-probs that this model cannot have sampled.")
        except (LookupError, TypeError) as error:
            raise GenerationFailed(f"The reply of {self.http} lacks its ids or log-probs ({error!r}).") from None
        return reply


def completion_body(request: Request) -> dict[str, Any]:
    """For /v1/completions, with the additions that vLLM and `rl serve` share."""
    sampling = {name: getattr(request, name) for name in ("max_tokens", "temperature", "top_p", "seed")}
    sampling |= {"stop": list(request.stop)} if request.stop else {}
    return {"prompt": list(request.prompt), **sampling, "top_k": request.top_k or -1, "return_token_ids": True}


def root_of(url: Any) -> Any:
    """OpenAI's clients take a URL that ends in /v1, and users will give us the same."""
    return url.strip().rstrip("/").removesuffix("/v1") if isinstance(url, str) else url


class ServerGenerator(RemoteGenerator):
    """A client of `rl serve`, which reads each version from the shared folder itself. `name` is its model's."""

    def __init__(self, blueprint: Blueprint, url: str, name: str, **options: Any) -> None:
        super().__init__(blueprint, Http(root_of(url), **options))
        self._name = name

    async def complete(self, request: Request) -> Completion:
        body = {**completion_body(request), "model": self._name, "logprobs": 0}
        choice = (await self.ask("v1/completions", body))["choices"][0]
        logprobs = choice["logprobs"]["token_logprobs"]
        return Completion(choice["token_ids"], logprobs, choice["weight_versions"], choice["finish_reason"])

    async def update(self, weights: Any, version: int) -> None:
        for attempts_left in reversed(range(LOAD_ATTEMPTS)):
            try:
                await self.http.call("v1/weights", {"version": version, "model": self._name}, changes_state=True)
                return
            except Refused as error:
                raise ValueError(f"{error} Give the server this run's model, save_path and API key.") from None
            except ConnectionResetError:  # It may have died. Only once it says that nothing came of it, ask again.
                if (await self.http.call("health", changes_state=False)).json()["version"] == version:
                    return
                if not attempts_left:
                    raise
