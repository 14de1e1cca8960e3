"""A policy as one ONNX file, which acts without Python, torch or this library."""

from rl.export.onnx_file import export_onnx

__all__ = ["export_onnx"]
