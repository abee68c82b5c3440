"""A process that steps environments for an actor.

The trainer carries these sources and loads them under a private name, so they import each other relatively and
nothing else of `rljob`. The other end is `trainer/envs/src/bridge`.
"""
