"""The Python API, as a script uses it. The first argument names the function to run."""

import csv
import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path

import gymnasium
import numpy as np
import rljob

check = unittest.TestCase()
ROOT = Path(__file__).parents[4]
SMALL = {
    "environment": {"id": "CartPole-v1"},
    "training": {"unrollLength": 8, "batchSize": 32},
    "actors": {"replicas": 1, "envsPerActor": 2, "groups": 1},
    "stop": {"envSteps": 320},
}
ENDLESS = SMALL | {"stop": {"seconds": 600}}


def error_of(*arguments, kind=rljob.Error, **options):
    with check.assertRaises(kind) as caught:
        rljob.train(*arguments, progress=False, **options)
    return caught.exception


def saved_steps(folder):
    newest = max(Path(folder, "checkpoints").glob("[0-9]*"))
    return json.loads((newest / "state.json").read_text())["counters"]["envSteps"]


def errors_have_the_command_lines_words():
    spec = SMALL | {"actor": {}, "model": {"hidden": [-1]}}
    manifest = {"apiVersion": "rljob.dev/v1alpha1", "kind": "RLJob", "metadata": {"name": "bad"}, "spec": spec}
    Path("bad.yaml").write_text(json.dumps(manifest), encoding="utf-16")
    printed = subprocess.run(["rljob", "run", "bad.yaml"], capture_output=True, text=True).stderr
    assert printed == f"error: {error_of('bad.yaml')}\n" and "did you mean actors" in printed
    assert printed.replace("bad.yaml: ", "") == f"error: {error_of(manifest)}\n"
    assert "absent.yaml: cannot be read" in str(error_of(Path("absent.yaml")))
    assert "environment.kwargs.data: is of the type set" in str(
        error_of(SMALL, overrides={"environment.kwargs.data": {1}})
    )
    assert "stop.meanReturn: is inf" in str(error_of(SMALL, overrides={"stop.meanReturn": np.inf}))
    assert "cannot be pickled" in str(
        error_of(SMALL | {"environment": {"factory": (lambda it: lambda: it)(threading.Lock())}})
    )
    with check.assertRaisesRegex(rljob.Error, "which a cluster cannot import"):
        rljob.submit(SMALL | {"environment": {"factory": lambda: None}}, kubeconfig="absent")
    with check.assertRaisesRegex(rljob.Error, "needs grid or random"):
        rljob.sweep(SMALL)
    with check.assertRaisesRegex(rljob.Error, "random needs trials"):
        rljob.sweep(SMALL, random={"training.seed": [1, 2]})
    assert not Path("runs").exists()

    failed = error_of(SMALL, overrides={"environment.id": "Absent-v0"}, kind=rljob.JobFailedError)
    assert failed.summary["reason"] == "EnvironmentUnusable" and str(failed).startswith(
        "Failed (EnvironmentUnusable): "
    )
    run = rljob.train(SMALL, "a", overrides={"training.seed": np.int64(3), "model.hidden": (8,)})
    assert run.summary["envSteps"] == 320 and run.settings["training"]["seed"] == 3
    # The folder keeps the summary of its own run, which must not be taken for the refused one's.
    refused = error_of(SMALL, "a", kind=rljob.JobFailedError)
    assert "training.seed was 3" in str(refused) and run.summary["phase"] == "Complete"

    with check.assertRaisesRegex(rljob.SweepFailedError, "1 of 2 trials are complete") as caught:
        rljob.sweep(SMALL, "sweep", grid={"environment.id": ["Absent-v0", "Acrobot-v1"]})
    assert [run.settings["environment"]["id"] for run in caught.exception.runs] == ["Acrobot-v1"]


def a_callback_stops_a_run_and_optuna_prunes_one():
    import optuna

    seen = []
    run = rljob.train(ENDLESS, "a", callback=lambda line: seen.append(line) or len(seen) == 2)
    assert (run.summary["phase"], run.summary["reason"]) == ("Suspended", "Stopped")
    assert seen == run.metrics()[:2] and "losses/entropy" in seen[0] and saved_steps("a") >= run.summary["envSteps"]
    seen, before = [], len(run.metrics())
    run = rljob.train(SMALL, "a", overrides={"stop.envSteps": saved_steps("a") + 320}, callback=seen.append)
    assert run.summary["checkpoint"]["resumedFrom"] and seen == run.metrics()[before:] != []

    def objective(trial):
        def report(line):
            if line["meanReturn"] is not None:
                trial.report(line["meanReturn"], line["envSteps"])
                if trial.should_prune():
                    raise optuna.TrialPruned

        task = trial.suggest_categorical("task", ["CartPole-v1", "Acrobot-v1"])
        spec = SMALL if task == "CartPole-v1" else ENDLESS
        overrides = {"environment.id": task, "training.learningRate": trial.suggest_float("rate", 1e-4, 1e-3)}
        return rljob.train(spec, f"trial-{trial.number}", overrides=overrides, callback=report).summary["meanReturn"]

    # Acrobot's returns are negative, and CartPole's positive.
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.ThresholdPruner(lower=0))
    for task in ("Acrobot-v1", "CartPole-v1"):
        study.enqueue_trial({"task": task})
    study.optimize(objective, n_trials=2, n_jobs=2)
    assert [trial.state.name for trial in study.trials] == ["PRUNED", "COMPLETE"]
    assert saved_steps("trial-0") >= rljob.Run("trial-0").summary["envSteps"]


def ctrl_c_and_a_killed_script_leave_a_checkpoint():
    for folder in ("interrupted", "killed"):
        pid, terminal = pty.fork()
        if pid == 0:
            # A shell that runs the tests in the background makes them ignore this signal.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            script = f"import rljob; rljob.train({ENDLESS}, {folder!r})"
            os.execvp("sh", ["sh", "-c", 'stty rows 40 cols 160; exec "$@"', "sh", sys.executable, "-c", script])
        shown = b""
        while b"limited by" not in shown:
            shown += os.read(terminal, 4096)
        assert b"\r  0%|" in shown
        os.write(terminal, b"\x03") if folder == "interrupted" else os.kill(pid, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == (-2 if folder == "interrupted" else -9)
        deadline = time.monotonic() + 120
        while folder == "killed" and not Path(folder, "summary.json").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        summary = rljob.Run(folder).summary
        assert summary["reason"] == "Interrupted" and saved_steps(folder) >= summary["envSteps"] > 0


PRIZE = 0.25


class Prize(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), PRIZE, True, False, {}


def a_script_defines_the_environment_and_the_agent():
    import torch

    global PRIZE

    class Counter(rljob.Agent):
        """Takes action 1 once it has made an update."""

        def __init__(self, observation_space, action_space):
            super().__init__()
            self.register_buffer("updates", torch.zeros(()))

        def act(self, step, state, greedy):
            return (self.updates > 0).long().expand(len(step.observation)), None, {}

        def update(self, batch, ranks):
            self.updates += 1
            return {"charts/count": self.updates}

    def tagged(env):
        return gymnasium.wrappers.TransformObservation(env, lambda it: it + 0.5, env.observation_space)

    gymnasium.register("Prize-v0", entry_point=Prize)
    spec = SMALL | {
        "environment": {"id": "Prize-v0", "wrappers": [tagged]},
        "algorithm": {"python": {"factory": Counter}},
    }
    first = rljob.train(spec, "first")
    assert first.summary["meanReturn"] == 0.25 and first.metrics()[-1]["charts/count"] == 10
    # The same script gives the same module, so resuming does not warn of edited code.
    first = rljob.train(spec, "first", overrides={"stop.envSteps": 640})
    assert first.metrics()[-1]["charts/count"] == 20 and not first.summary.get("warnings"), first.summary

    PRIZE = 2.0
    second = rljob.train(SMALL | {"environment": {"factory": "__main__:Prize"}}, "second")
    resume = ["rljob", "run", "second/manifest.yaml", "--output=second", "--set=stop.envSteps=640"]
    subprocess.run(resume, check=True)
    assert second.summary["envSteps"] == 640 and second.evaluate(1)["meanReturn"] == 2
    policies = [first.policy(), second.policy()]
    for index, observed, prize in [(0, 0.5, 0.25), (1, 0, 2), (0, 0.5, 0.25)]:
        env = policies[index].make_env()
        assert (env.reset()[0], env.step(0)[1]) == (observed, prize)
    assert policies[0].act(np.zeros(1)) == 1
    # Loading the runs' copies has left this script's own class as it was.
    PRIZE = 3.0
    assert Prize().step(0)[1] == 3


CELLS = """
import functools, sys, gymnasium, numpy as np, rljob
class Task(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    colors = {{"red", "green", "blue"}}
    def __init__(self, prize=1):
        super().__init__()
        self.prize = prize * {scale}
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}
    def step(self, action):
        return np.zeros(1, np.float32), self.prize if "red" in {{"red", "pink", "teal"}} else 0, True, False, {{}}
{call}
"""


def runs_are_told_apart_by_the_code_of_their_script():
    def kernel(call, scale=1):
        """Every kernel has other file names, line numbers and hashes of strings."""
        kernel.count = getattr(kernel, "count", 0) + 1
        source = "\n" * kernel.count + CELLS.format(scale=scale, call=call)
        program = f"SMALL = {SMALL | {'environment': {}}}; exec(compile({source!r}, 'cell-{kernel.count}', 'exec'))"
        variables = os.environ | {"PYTHONHASHSEED": str(kernel.count)}
        done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def sweep(prizes):
        grid = f"{{'environment.factory': [functools.partial(Task, it) for it in {prizes}]}}"
        return kernel(f"print([run.summary['meanReturn'] for run in rljob.sweep(SMALL, 'prizes', grid={grid})])")

    assert "[1.0]" in sweep([1])
    printed = sweep([2, 1])
    assert "[2.0, 1.0]" in printed and "Running 1 trial" in printed, printed

    seeds = "rljob.sweep(SMALL, 'seeds', grid={{'training.seed': {}}}, overrides={{'environment.factory': Task}})"
    assert "have changed" not in kernel(seeds.format([1])) + kernel(seeds.format([1, 2]))
    assert "have changed since 2 trials completed" in kernel(seeds.format([1, 2, 3]), scale=5)
    rljob.report("seeds", csv="table.csv")
    with open("table.csv") as file:
        rows = [(row["runs"], row["return_mean"], row["group"][:11]) for row in csv.DictReader(file)]
    assert rows == [("1", "5", "scriptCode="), ("2", "1", "scriptCode=")], rows


def the_example_notebook_runs():
    import nbformat
    from nbclient import NotebookClient

    os.environ["IPYTHONDIR"] = os.environ["JUPYTER_RUNTIME_DIR"] = os.path.abspath("jupyter")
    notebook = nbformat.read(ROOT / "examples/experiments.ipynb", 4)
    checks = "assert len(runs) == 4 and total > 0.8 and 'learningRate=0.003' in page.read_text(), total"
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    NotebookClient(notebook, timeout=900, startup_timeout=300).execute()
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
    assert "%|" in printed and "4 of 4 trials are complete" in printed, printed


if __name__ == "__main__":
    globals()[sys.argv[1]]()
