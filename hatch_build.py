"""Builds the checker's machine into the wheel, where a C++ compiler is present.

Without one the wheel still installs, and everything but the checker works.
"""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINE = "src/halotile/check/machine"


class MachineHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = runpy.run_path(str(Path(self.root, MACHINE, "build.py")))
        compiler, name = build["host_compiler"](), build["library_name"]()
        if sys.platform != "linux" or not compiler:
            return
        target = Path(self.root, MACHINE, name)
        for stale in set(target.parent.glob("*.so")) - {target}:
            stale.unlink()
        try:
            if not target.exists():
                build["compile_library"](compiler, target)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The checker was not built, and will be tried on first use: {error}")
            return
        build_data["artifacts"].append(f"/{MACHINE}/{name}")
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
