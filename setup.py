import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
RLLIB = ["ray[rllib]>=2.61"]
VIDEO = ["imageio[ffmpeg]>=2.31", "pygame-ce>=2.4"]
LLM = [
    "fastapi>=0.110",
    "httpx>=0.27",
    "huggingface_hub>=2.4",
    "jinja2>=3.1.6",
    "openai>=2.7",
    "peft>=0.22",
    "transformers>=5.27",
    "uvicorn>=0.30",
]
ONNX = ["onnx>=1.16", "onnxruntime>=1.19", "onnxscript>=0.5"]
MINARI = ["minari[hdf5]>=0.5"]
DOCS = ["mkdocs>=1.6,<2", "mkdocstrings-python>=2.0", "pymdown-extensions>=10"]
SIMULATORS = ["ale-py>=0.12", "lbforaging", "minatar", "minigrid", "mpe2", "vmas"]  # Tests train on these.
DEV = [
    *SIMULATORS,
    "box2d",
    "gymnasium[mujoco]",
    "hypothesis",
    "import-linter",
    "jedi>=0.20",
    "jsonschema",
    "mlflow-skinny",
    "mcp>=2.0",
    "mypy",
    "openai-agents",
    "pettingzoo",
    "pytest",
    "pytest-timeout",
    "pytest-xdist",
    "reasoning-gym",
    "ruff",
    "stable-baselines3",
    "math-verify",
    "textarena",
    "trl",
    "wandb",
]

setup(
    name="rlcore",
    version=re.search(r'__version__ = "(.+)"', (ROOT / "rl/__init__.py").read_text(encoding="utf-8"))[1],
    description="Fast reinforcement learning with RLlib's shape, from a laptop to a Ray cluster",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    license_files=["LICENSE"],
    classifiers=[
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
    python_requires=">=3.11",
    packages=find_packages(include=["rl", "rl.*"]),
    package_data={"": ["py.typed", "*.pyi"], "rl.presets": ["*.yaml"], "rl.llm.records": ["*.html"]},
    install_requires=[
        "annotated-types>=0.6",
        "cloudpickle>=3.0",
        "filelock>=3.30",
        "gymnasium>=1.1",
        "jax>=0.10",
        "libcst>=1.4",
        "matplotlib>=3.8.4",
        "ml_dtypes>=0.5,!=0.7.0",  # JAX needs it, and 0.7.0 takes over a second to import
        "numpy>=2.0",
        "open_spiel>=1.6.10",
        "psutil>=6.0",
        "pyarrow>=16",
        "pydantic>=2.12",
        "ray[tune]>=2.50",
        "rich>=13.8",
        "ruamel.yaml>=0.19.1",
        "safetensors>=0.8",
        "tensorboard>=2.18",
        "threadpoolctl>=3.1",
        "torch>=2.9",
        "typing_extensions>=4.14.1",
    ],
    extras_require={
        "rllib": RLLIB,
        "video": VIDEO,
        "llm": LLM,
        "onnx": ONNX,
        "minari": MINARI,
        "docs": DOCS,
        "dev": RLLIB + VIDEO + LLM + ONNX + MINARI + DEV,
    },
    entry_points={"console_scripts": ["rl = rl.cli.main:main"]},
)
