"""`python -m benchmarks --gpu`."""

import sys

import pytest
import torch

from benchmarks import __main__ as benchmark


def test_every_way_to_use_the_device_gets_a_rate(gpus, capsys):
    benchmark.compare_devices(seconds=0, gpus=gpus)
    rows = capsys.readouterr().out.strip().splitlines()[1:]
    assert len(rows) == 14 and all(float(row.split()[-1].removesuffix("×")) > 0 for row in rows)


def test_it_is_refused_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--gpu"])
    with pytest.raises(SystemExit):
        benchmark.main()
    assert "--gpu needs a CUDA device" in capsys.readouterr().err
