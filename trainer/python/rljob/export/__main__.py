"""Takes the trainer's scratch folder and the output folder. The cause of a failure is written to the scratch folder."""

import importlib.util
import json
import sys
import warnings
from pathlib import Path


def main(scratch: Path, folder: Path) -> str | None:
    if missing := [name for name in ("numpy", "torch", "onnx") if importlib.util.find_spec(name) is None]:
        install = f"{sys.executable} -m pip install {' '.join(missing)}"
        return f"exporting needs {' and '.join(missing)}; run `{install}`, or name another Python with --python"
    from .files import ExportError, write
    from .graph import TracedPolicy

    structure = json.loads((scratch / "structure.json").read_bytes())
    # TorchScript warns that it is deprecated.
    warnings.simplefilter("ignore")
    try:
        write(structure, TracedPolicy(structure, scratch), folder)
    except ExportError as error:
        return str(error)
    except OSError as error:
        return f"cannot write to {folder}: {error.strerror}; choose another folder with --output"
    return None


if __name__ == "__main__" and (cause := main(Path(sys.argv[1]), Path(sys.argv[2]))):
    Path(sys.argv[1], "error").write_text(cause)
    sys.exit(1)
