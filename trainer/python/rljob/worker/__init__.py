"""The worker process, which steps Python environments for an actor.

A member is one agent of one environment, or one sub-environment of a vector environment.

The trainer embeds these sources and loads them under a private package name, so they import each other relatively and
import nothing else from `rljob`. The actor's side is in `trainer/envs/src/bridge`.
"""
