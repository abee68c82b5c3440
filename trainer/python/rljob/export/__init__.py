"""Wraps the policy that the trainer has traced, and writes it as TorchScript and ONNX.

The trainer carries these sources and runs them for `rljob export`.
`trainer/agent/src/export.rs` makes their input.
"""
