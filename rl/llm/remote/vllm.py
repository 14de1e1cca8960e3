"""A vLLM server as a generator."""

from rl.llm.generation.sampling import Completion, Request
from rl.llm.remote.disk_generator import DiskGenerator
from rl.llm.remote.generator import completion_body
from rl.llm.remote.http import Refused

# The server would otherwise take these from the model's generation config.
NEUTRAL = {"min_p": 0.0, "repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}


class VLLMGenerator(DiskGenerator):
    """Start the server with VLLM_SERVER_DEV_MODE=1, which adds the routes that change weights."""

    async def greet(self) -> None:
        try:
            info = await self.http.call("server_info", changes_state=False, params={"config_format": "json"})
            self._mode = info.json()["vllm_config"]["model_config"]["logprobs_mode"]
        except (Refused, LookupError, TypeError) as error:
            raise ValueError(
                f"{self.http} does not say how it computes log-probs: {error}. "
                "Start a recent vLLM there, with VLLM_SERVER_DEV_MODE=1."
            ) from None

    async def complete(self, request: Request) -> Completion:
        if not request.held:  # Validation uses no log-probs.
            self._require_the_trainers_logprobs(request)
        body = {
            **completion_body(request),
            **NEUTRAL,
            "logprobs": 1,
            "stop_token_ids": sorted({*self.end_ids, *request.end_ids}),
        }
        choice = (await self.ask("v1/completions", body))["choices"][0]
        ids, logprobs = choice["token_ids"], choice["logprobs"]["token_logprobs"]
        return Completion(ids, logprobs, [self.version] * len(ids), choice["finish_reason"])

    async def reload(self, path: str, version: int) -> None:
        # Releases before `mode` have the second option for the same.
        waiting = {"mode": "wait", "wait_for_inflight_requests": True, "clear_cache": True}
        await self.http.call("pause", {}, changes_state=True, params=waiting)
        try:
            call = {"method": "reload_weights", "kwargs": {"weights_path": path}}
            await self.http.call("collective_rpc", call, changes_state=True, busy=())
        finally:
            await self.http.call("resume", {}, changes_state=True)

    def _require_the_trainers_logprobs(self, request: Request) -> None:
        """Those are after the temperature and before top-p and top-k. vLLM's are before both, or after both."""
        suits = {
            "raw_logprobs": request.temperature == 1,
            "processed_logprobs": request.top_p == 1 and not request.top_k,
        }
        if not suits.get(self._mode):
            modes = [f"start vLLM with --logprobs-mode {mode}" for mode, fits in suits.items() if fits]
            raise ValueError(
                f"With logprobs_mode={self._mode!r}, {self.http} cannot give the trainer's log-probs at temperature="
                f"{request.temperature}, top_p={request.top_p} and top_k={request.top_k}. To mend that, "
                f"{modes[0] if modes else 'drop top_p and top_k, and use --logprobs-mode processed_logprobs'}."
            )
