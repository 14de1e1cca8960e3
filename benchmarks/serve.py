"""`rl serve` under load: many clients across weight updates, against one client. It exits 1 if a request fails."""

import argparse
import asyncio
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter

import psutil
import torch

from rl.llm.remote.http import Http
from rl.llm.remote.shared_folder import SharedFolder
from rl.services.job import read_job
from rl.weights import WeightsHandle, pack


async def client(http: Http, number: int, tokens: int, until: float, counts: Counter[str]) -> None:
    """One request after another, each with a prompt of its own. Every fourth is streamed, and none is retried."""
    for turn in itertools.count(number):
        if time.monotonic() >= until:
            return
        body = {"messages": [{"role": "user", "content": f"Client {number} asks question {turn}."}]}
        body |= {"max_tokens": tokens, "stream": turn % 4 == 3, "stream_options": {"include_usage": True}}
        try:
            text = (await http.call("v1/chat/completions", body, changes_state=True, patience_s=0)).text
            reply = json.loads(text.split("data: ")[-2] if body["stream"] else text)
            counts.update(requests=1, tokens=reply["usage"]["completion_tokens"])
        except (OSError, ValueError, LookupError) as error:
            counts.update(requests=1, failed=1)
            print(f"failed: {error!r}", flush=True)


async def load(http: Http, clients: int, seconds: float, tokens: int, counts: Counter[str]) -> float:
    started, before = time.monotonic(), counts["tokens"]
    await asyncio.gather(*(client(http, number, tokens, started + seconds, counts) for number in range(clients)))
    return (counts["tokens"] - before) / (time.monotonic() - started)


async def measure(args: argparse.Namespace, url: str, folder: SharedFolder, server: psutil.Process) -> int:
    http, counts, memory = Http(url), Counter[str](), []
    weights = read_job(None, [f"model={args.model}"]).config.blueprint().build().state_dict()

    async def update() -> None:
        started = time.monotonic()
        for version in range(1, args.updates + 1):
            changed = {name: weight + 1e-3 * torch.randn_like(weight) for name, weight in weights.items()}
            await asyncio.to_thread(folder.publish, WeightsHandle("", version, pack(changed)), version)
            await asyncio.sleep(started + args.seconds * version / (args.updates + 1) - time.monotonic())
            memory.append(server.memory_info().rss)
            await http.call("v1/weights", {"version": version}, changes_state=True)

    await load(http, 1, args.seconds / 60, args.tokens, counts)  # A warm-up.
    one = await load(http, 1, args.seconds / 8, args.tokens, counts)
    many, _ = await asyncio.gather(load(http, args.clients, args.seconds, args.tokens, counts), update())
    memory.append(server.memory_info().rss)
    version = (await http.call("health", changes_state=False)).json()["version"]
    await http.aclose()
    print(f"1 client: {one:,.0f} tokens/s\n{args.clients} clients: {many:,.0f} tokens/s, {many / one:.1f} times that")
    print(f"{counts['requests']:,} requests, {counts['failed']} failed; the server is at version {version}")
    print(f"server MiB, before each update and at the end: {' '.join(f'{size / 2**20:.0f}' for size in memory)}")
    return counts["failed"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serve", description=__doc__)
    parser.add_argument("--model", default="tiny", help="a hub name or a folder (default: tiny)")
    parser.add_argument("--clients", type=int, default=64, help="default: 64")
    parser.add_argument("--seconds", type=float, default=120, help="with all the clients (default: 120)")
    parser.add_argument("--updates", type=int, default=10, help="default: 10")
    parser.add_argument("--tokens", type=int, default=64, help="the most in a reply (default: 64)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rl", "serve", "--set", f"model={args.model}", f"save_path={folder}", "port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                if not (found := re.search(r"(http\S+)/v1", server.stdout.readline())):
                    sys.exit("The server did not start.")
                failed = asyncio.run(measure(args, found[1], SharedFolder(folder), psutil.Process(server.pid)))
            finally:
                server.terminate()
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
