"""Gives `import dropforge` the package of dropforge-runtime, which installs this as dropforge.py.

That package has a folder of another name, so that the two wheels share no file, and removing one
leaves the other whole. With both installed this file is unused, since Python prefers a package.
"""

import importlib.util
import os
import sys

_spec = importlib.util.spec_from_file_location(
    "dropforge", os.path.join(os.path.dirname(__file__), "_dropforge_runtime", "__init__.py")
)
assert _spec and _spec.loader
sys.modules["dropforge"] = _package = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_package)

if __name__ == "__main__":
    import runpy

    runpy.run_module("dropforge", run_name="__main__")
