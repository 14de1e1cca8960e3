"""`rl export`."""

import argparse

from rl.export import export_onnx
from rl.policy import load_policy


def run(args: argparse.Namespace) -> int:
    signature = export_onnx(load_policy(args.checkpoint, args.module_id, trust=args.trust), args.file)
    print(f"Wrote {args.file}. On random observations, onnxruntime gave the policy's actions.")
    width = max(len(name) for items in signature.values() for name in items)
    for side, items in signature.items():
        for name, kind in items.items():
            print(f"  {side[:-1]:<7} {name:<{width}}  {kind}")
    if "state" in signature["inputs"]:
        print("Start each episode with a state of zeros, and then pass on each next_state.")
    return 0
