"""An SGLang server as a generator."""

from rl.llm.generation.sampling import Completion, Request
from rl.llm.remote.disk_generator import DiskGenerator
from rl.llm.remote.http import Refused


class SGLangGenerator(DiskGenerator):
    """Its log-probs are the trainer's, unless the server was started with SGLANG_RETURN_ORIGINAL_LOGPROB."""

    async def complete(self, request: Request) -> Completion:
        sampling = {"temperature": request.temperature, "top_p": request.top_p, "top_k": request.top_k or -1}
        ends = {"max_new_tokens": request.max_tokens, "stop_token_ids": sorted({*self.end_ids, *request.end_ids})}
        ends |= {"stop": list(request.stop)} if request.stop else {}
        body = {"input_ids": list(request.prompt), "sampling_params": sampling | ends, "return_logprob": True}
        meta = (await self.ask("generate", body))["meta_info"]
        if (found := meta.get("weight_version", self.version)) not in (self.version, str(self.version)):
            raise ValueError(
                f"{self.http} answers with weights {found!r}, not version {self.version}. It was restarted, or another "
                "run uses it. Give this run a server of its own, and run it again to resume."
            )
        triples = meta["output_token_logprobs"]
        ids, logprobs = [triple[1] for triple in triples], [triple[0] for triple in triples]
        return Completion(ids, logprobs, [self.version] * len(ids), meta["finish_reason"]["type"])

    async def reload(self, path: str, version: int) -> None:
        body = {"model_path": path, "weight_version": str(version)}
        try:
            outcome = (await self.http.call("update_weights_from_disk", body, changes_state=True)).json()
        except Refused as error:
            if error.status != 400:  # That is how it answers an update that failed.
                raise
            outcome = {"message": error}
        if not outcome.get("success"):
            raise ValueError(f"{self.http} did not load {path}: {outcome.get('message')} It must see that folder.")
