"""`rl presets`."""

import argparse

from rl.presets import PRESETS, find_preset


def run(args: argparse.Namespace) -> int:
    if args.name is not None:
        print(find_preset(args.name).file.read_text(encoding="utf-8"), end="")
        return 0
    width = max(map(len, PRESETS))
    print(f"{'Preset':{width}}  Algorithm   Env steps  For")
    for name, preset in PRESETS.items():
        print(f"{name:{width}}  {preset.algo:9}  {preset.steps:10,}  {preset.purpose}")
    return 0
