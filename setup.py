from pathlib import Path

from setuptools import find_packages, setup

RLLIB = ["ray[rllib]>=2.50"]
VIDEO = ["imageio[ffmpeg]>=2.31", "pygame-ce>=2.4"]
DEV = [
    "hypothesis",
    "import-linter",
    "mypy",
    "pettingzoo",
    "pytest",
    "pytest-timeout",
    "pytest-xdist",
    "ruff",
    "stable-baselines3",
]

setup(
    name="rlcore",
    version="0.1.0",
    description="Fast reinforcement learning with RLlib's shape, from a laptop to a Ray cluster",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["rl", "rl.*"]),
    package_data={"rl": ["py.typed"]},
    install_requires=[
        "cloudpickle>=2.2",
        "gymnasium>=1.1",
        "numpy>=1.26",
        "open_spiel>=1.5",
        "psutil>=5.9",
        "ray[tune]>=2.50",
        "rich>=13",
        "safetensors>=0.4",
        "tensorboard>=2.14",
        "threadpoolctl>=3.1",
        "torch>=2.5",
    ],
    extras_require={"rllib": RLLIB, "video": VIDEO, "dev": RLLIB + VIDEO + DEV},
    entry_points={"console_scripts": ["rl = rl.cli.main:main"]},
)
