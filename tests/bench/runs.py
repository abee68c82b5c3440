"""Runs a manifest with `rljob run` and reads the run folder."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Run:
    summary: dict[str, Any]
    metrics: list[dict[str, Any]]


def run(manifest: Path, settings: Iterable[str] = (), folder: Path | None = None) -> Run:
    """A run in a given `folder` is kept, and resumes from what is there."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder or Path(scratch, "run")
        command = [str(ROOT / "target/release/rljob"), "run", str(manifest), "--output", str(folder)]
        output_of([*command, *(f"--set={setting}" for setting in settings)])
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        return Run(json.loads((folder / "summary.json").read_text()), [json.loads(line) for line in lines])


def output_of(command: list[str], timeout: float = 7200) -> str:
    """Returns the command's standard output. If the command fails, exits with the end of its output."""
    variables = os.environ | {"PATH": f"{ROOT / '.venv/bin'}:{os.environ['PATH']}"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, env=variables)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stdout[-2000:]}{result.stderr[-4000:]}")
    return result.stdout
