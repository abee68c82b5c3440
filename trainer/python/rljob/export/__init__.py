"""Builds a policy in PyTorch from the trainer's description of it, and writes it as TorchScript and ONNX.

The trainer carries these sources and runs them for `rljob export`.
`trainer/agent/src/description.rs` makes their input.
"""
