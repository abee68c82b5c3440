"""Makes the updates of the case that `oracle.rs` has written, and prints them as JSON."""

import json
import sys
from pathlib import Path

import jax
import torch
from director import Director
from dreamer import Dreamer

jax.config.update("jax_enable_x64", True)
torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)
case = json.loads(Path(sys.argv[1]).read_text())
agent = Director(case) if "goalSteps" in case else Dreamer(case)
print(json.dumps([agent.update(batch, number) for number, batch in enumerate(case["batches"])]))
agent.check_updates()
