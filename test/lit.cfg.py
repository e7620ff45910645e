"""Configures lit, which runs the RUN lines of the .mlir, .test and .c files."""

import os
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent
build = Path(os.environ.get("DROPFORGE_BUILD_DIR", tests.parent / "build"))

config.name = "Dropforge"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test", ".c"]
config.excludes = ["count-threads.c", "KernelLoader.c", "distributed", "full", "plugin"]
config.test_source_root = str(tests)
config.test_exec_root = str(build / "test")
folders = [build / "bin", build / "test", build / "test" / "llvm-tools", config.environment["PATH"]]
config.environment["PATH"] = os.pathsep.join(map(str, folders))
config.available_features.add(os.uname().machine)
