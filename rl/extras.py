"""The optional parts of an installation, and what to say when one is missing."""

from importlib.util import find_spec

# By extra of setup.py: what is imported from it. RLlib's own code comes with Ray, and its dependencies do not.
EXTRAS = {
    "llm": ("transformers", "peft", "fastapi", "httpx", "huggingface_hub", "jinja2", "uvicorn"),
    "minari": ("minari", "h5py"),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "rllib": ("tree", "lz4"),
    "video": ("imageio", "imageio_ffmpeg"),
}


class MissingExtra(ModuleNotFoundError):
    """Something was used that needs one of the extras."""


def missing_from(extra: str) -> list[str]:
    return [name for name in EXTRAS[extra] if not find_spec(name)]


def missing_extra(extra: str, what: str, why: object) -> MissingExtra:
    return MissingExtra(
        f"{what} needs the {extra} extra ({why}). Run pip install '.[{extra}]' in a clone of rlcore, "
        f"or pip install 'rlcore[{extra}] @ URL' with the URL of its repository or wheel."
    )


def require_extra(extra: str, what: str) -> None:
    """Refuse `what` without the extra. Nothing is imported."""
    if missing := missing_from(extra):
        raise missing_extra(extra, what, f"missing: {', '.join(missing)}")
