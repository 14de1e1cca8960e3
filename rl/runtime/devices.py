"""Where a part's tensors live."""

import torch


def device_for(setting: str, gpus: float) -> torch.device:
    """CUDA if the part was given any share of a GPU. Ray shows each worker only its own."""
    if gpus and not torch.cuda.is_available():
        raise ValueError(f"{setting} is above 0, but torch finds no CUDA device. Set it to 0.")
    return torch.device("cuda" if gpus else "cpu")
