"""State dicts that the weight store's tests share."""

import torch


def awkward():
    """Everything that a state dict may hold, with the same values on every call."""
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(7, 5, generator=generator)
    return {
        "mask": torch.tensor([True, False, True]),
        "embedding": matrix,
        "head": matrix.detach(),
        "transposed": matrix.T,
        "overlap": matrix[:2],
        "column": matrix[:1, 2],
        "half": torch.randn(3, generator=generator).bfloat16(),
        "double": torch.randn(2, 3, 4, generator=generator).double(),
        "steps": torch.tensor(2**60 + 1),
        "complex": torch.randn(2, dtype=torch.complex64, generator=generator).conj(),
        "empty": torch.empty(0, 4),
        "other_empty": torch.empty(0, 4),
        "__metadata__": torch.ones(1),
    }


def filled(value, size=64):
    return {name: torch.full((size,), float(value)) for name in "abcd"}


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
