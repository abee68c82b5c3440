"""Plays a sampling export of `agents.Explores`."""

import random
import sys

import rljob

# The export must bring its own modules.
del sys.path[0]
policy = rljob.load_policy(sys.argv[1])
random.seed(0)
assert 5 < sum(policy.act([0, 0, 0, 0]) for _ in range(2000)) < 50
