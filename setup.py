"""The build hook, which compiles the kernels that no model decides. pyproject.toml has the rest."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        root = Path("." if self.editable_mode else self.build_lib).resolve()
        paths = filter(None, [str(root), os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        # Workers that it spawns inherit -B, so no bytecode gets into the wheel.
        command = [sys.executable, "-B", "-m", "interp.backends.cpu.prebuild"]
        if subprocess.run(command, cwd=root, env=environment, check=False).returncode:
            shutil.rmtree(root / "interp/backends/cpu/prebuilt", ignore_errors=True)
            self.warn("the kernels could not be compiled, so interp will do that on first use")


class PlatformWheel(bdist_wheel):
    """A wheel for one platform and any Python, since kernels use nothing of Python's."""

    def finalize_options(self) -> None:
        self.plat_name = self.plat_name or sysconfig.get_platform()
        super().finalize_options()


setup(cmdclass={"build_py": BuildWithKernels, "bdist_wheel": PlatformWheel})
