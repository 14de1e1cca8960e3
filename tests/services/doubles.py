"""Stand-ins for vLLM's and SGLang's servers. They keep to those protocols, over plain transformers."""

import math

import torch
from fastapi import FastAPI, Request
from starlette.responses import JSONResponse, Response

from rl.llm.model.pretrained import load_model


class Double:
    """`faults` change the next replies, one each. `calls` lists the routes that were asked."""

    def __init__(self):
        self.model, self.app, self.calls, self.faults = load_model("tiny", torch.float32), FastAPI(), [], []
        self.rng = torch.Generator().manual_seed(0)
        self.route("GET", "/health", lambda body, query: Response())

    def route(self, method, path, answer):
        async def endpoint(request: Request):
            self.calls.append(path)
            reply = answer(await request.json() if method == "POST" else None, request.query_params)
            if self.faults and path == self.faults[0][0]:
                reply = self.faults.pop(0)[1](reply)
            return reply if isinstance(reply, Response) else JSONResponse(reply)

        self.app.add_route(path, endpoint, [method])

    @torch.no_grad()
    def sample(self, prompt, most, temperature, top_k, stops):
        """Ids, the reason for the end, and log-probs: raw, after the temperature, and after top-k too."""
        ids, kinds = [], {"raw": [], "tempered": [], "processed": []}
        while len(ids) < most and not (ids and ids[-1] in stops):
            raw = self.model(input_ids=torch.tensor([prompt + ids])).logits[0, -1]
            tempered = raw / temperature
            cut = tempered.masked_fill(tempered < tempered.topk(top_k).values[-1], -math.inf) if top_k > 0 else tempered
            ids.append(torch.multinomial(cut.softmax(-1), 1, generator=self.rng).item())
            for kind, logits in zip(kinds, (raw, tempered, cut)):
                kinds[kind].append(logits.log_softmax(-1)[ids[-1]].item())
        return ids, "stop" if ids[-1] in stops else "length", kinds


class VLLM(Double):
    def __init__(self, logprobs_mode="raw_logprobs", dev_mode=True):
        super().__init__()
        self.mode, self.paused = logprobs_mode, False
        self.route("POST", "/v1/completions", self.complete)
        if dev_mode:
            self.route("GET", "/server_info", self.info)
            self.route("POST", "/pause", self.pause)
            self.route("POST", "/resume", self.resume)
            self.route("POST", "/collective_rpc", self.rpc)

    def info(self, body, query):
        as_json = query.get("config_format") == "json"
        return {"vllm_config": {"model_config": {"logprobs_mode": self.mode}} if as_json else "model='tiny'"}

    def pause(self, body, query):
        assert (query["mode"], query["clear_cache"]) == ("wait", "true")
        self.paused = True
        return {"status": "paused"}

    def resume(self, body, query):
        self.paused = False
        return {"status": "resumed"}

    def rpc(self, body, query):
        assert self.paused and body["method"] == "reload_weights"
        self.model = load_model(body["kwargs"]["weights_path"], torch.float32)
        return {"results": [None]}

    def complete(self, body, query):
        assert not self.paused
        # For each of these that a request leaves out, vLLM takes the server's default, which need not be neutral.
        assert (body["presence_penalty"], body["frequency_penalty"], body["repetition_penalty"]) == (0, 0, 1)
        assert body["min_p"] == 0
        ids, finish, kinds = self.sample(
            *(body[key] for key in ("prompt", "max_tokens", "temperature", "top_k", "stop_token_ids"))
        )
        logprobs = {"token_logprobs": kinds[self.mode.partition("_")[0]]} if body.get("logprobs") is not None else None
        ids = ids if body.get("return_token_ids") else None
        return {"choices": [{"text": "", "token_ids": ids, "logprobs": logprobs, "finish_reason": finish}]}


class SGLang(Double):
    def __init__(self):
        super().__init__()
        self.version = "default"
        self.route("POST", "/generate", self.generate)
        self.route("POST", "/update_weights_from_disk", self.update)

    def update(self, body, query):
        self.model, self.version = load_model(body["model_path"], torch.float32), body["weight_version"]
        return {"success": True, "message": "Succeeded to update model weights.", "num_paused_requests": 0}

    def generate(self, body, query):
        how = [body["sampling_params"][key] for key in ("max_new_tokens", "temperature", "top_k", "stop_token_ids")]
        ids, finish, kinds = self.sample(body["input_ids"], *how)
        meta = {"finish_reason": {"type": finish}, "weight_version": self.version}
        if body.get("return_logprob"):
            meta["output_token_logprobs"] = [[logprob, token, None] for logprob, token in zip(kinds["tempered"], ids)]
        return {"text": "", "meta_info": meta}
