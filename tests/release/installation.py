"""A fresh virtual environment outside the checkout, as a user has it."""

import os
import subprocess

from release import toolchain

HIDDEN = {"CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PYTHONPATH"}


class Installation:
    def __init__(self, folder, python, requirement):
        self.folder = folder
        self.python = folder / "venv/bin/python"
        self.kilnexec = folder / "venv/bin/kilnexec"
        self.site = folder / f"venv/lib/python{python}/site-packages"
        self.package = self.site / "tensorkiln"
        self.run(toolchain.python(python), "-m", "venv", "venv")
        install = [self.python, "-m", "pip", "install", "--quiet", requirement]
        subprocess.run(install, cwd=folder, env=toolchain.build_environment(folder), check=True)

    def run(self, *command, status=0, **variables):
        """Returns all that the command printed."""
        environment = {name: value for name, value in os.environ.items() if name not in HIDDEN}
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=environment | {"KILN_CACHE_MIB": "0"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == status, result.stdout
        return result.stdout
