"""Runs the user's `rljob.Agent` for the trainer, which calls this package from `trainer/native`."""
