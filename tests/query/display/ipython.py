"""Runs cells in IPython, in a process of its own. A kernel would add ports and timeouts."""

import json
import os
import subprocess
import sys

_PROGRAM = """
import json, pathlib, sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

class Shell(InteractiveShell):
    def enable_gui(self, gui=None):
        pass

shell, shown = Shell.instance(config=Config(HistoryManager={"enabled": False})), []
shell.displayhook.write_format_data = lambda forms, metadata=None: shown.append(forms)
for cell in json.load(sys.stdin):
    shell.run_cell(cell).raise_error()
pathlib.Path("shown.json").write_text(json.dumps(shown))
"""


def run_cells(cells, folder):
    """The value of each cell that has one, by MIME type, and all that was printed."""
    settings = {
        "IPYTHONDIR": str(folder),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    result = subprocess.run(
        [sys.executable, "-c", _PROGRAM],
        input=json.dumps(cells),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=os.environ | settings | {"PYTHONUTF8": "1"},
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stdout
    return json.loads((folder / "shown.json").read_text()), result.stdout
