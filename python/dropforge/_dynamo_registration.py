"""Makes the name "dropforge" known to `torch.compile`, without importing PyTorch.

An installed package has an entry point for that. This file serves one that is merely on the path.
"""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_REGISTRY = "torch._dynamo.backends.registry"


def _add_entry_point(registry: ModuleType) -> None:
    """PyTorch's `register_backend` would load the back end at once, and refuses a second call."""
    from importlib.metadata import EntryPoint

    target = "dropforge._torch_backend:compile_graph"
    entry = EntryPoint("dropforge", target, "torch_dynamo_backends")
    getattr(registry, "_BACKENDS", {}).setdefault(entry.name, entry)


class _RegistryWatcher:
    """An import hook that finds no module of its own, and acts once the registry has loaded."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _REGISTRY or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _REGISTRY:  # A loader may serve many modules.
                    _add_entry_point(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register() -> None:
    if _REGISTRY in sys.modules:
        _add_entry_point(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _RegistryWatcher())
