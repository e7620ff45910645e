"""Follows a list of execution providers, as ONNX Runtime does."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from .._runtime import has_gpu
from .errors import invalid_argument, unsupported
from .warning import warn

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_PLUGIN = "DropforgeExecutionProvider"

Provider = str | tuple[str, Mapping[str, Any]]
Providers = dict[str, dict[str, str]]
"""The options of each provider, by its name, in the order of preference."""


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """CUDA comes first, as in ONNX Runtime, if there is a usable GPU with its libraries."""
    return [CUDA, CPU] if has_gpu() else [CPU]


def get_device() -> str:
    return "GPU" if has_gpu() else "CPU"


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _pair_with_options(providers: Any, options: Any) -> list[tuple[str, Mapping[str, Any]]]:
    """ONNX Runtime runs on the CPU after the slips that this forgives, so programs have them."""
    if isinstance(providers, str):
        providers = [providers]
    if not _is_list(providers):
        raise invalid_argument(f"providers must be a list, but is {providers!r}")
    pairs: list[Any]
    if not options:
        pairs = [(x, {}) if isinstance(x, str) else x for x in providers]
    elif _is_list(options) and len(options) == len(providers):
        pairs = [(name, own or {}) for name, own in zip(providers, options, strict=True)]
    else:
        raise invalid_argument(
            f"provider_options must be a list with a dict for each provider, but is {options!r}"
        )
    for pair in pairs:
        match pair:
            case (str(), Mapping()):
                continue
        raise invalid_argument(f"a provider must be a name and a dict of options, but is {pair!r}")
    return pairs


def select_providers(providers: Sequence[Provider], options: object) -> Providers:
    """The providers that exist here, and always the CPU. Warns of the others."""
    selected: Providers = {}
    missing = []
    for name, given in _pair_with_options(providers, options):
        if name in (CPU, _PLUGIN):  # The plugin's name asks for Dropforge, which this is.
            selected.setdefault(CPU, {})
        elif name == CUDA and has_gpu():
            selected.setdefault(CUDA, {"device_id": "0"} | {x: str(given[x]) for x in given})
        else:
            missing.append(name)
    selected.setdefault(CPU, {})
    for name in missing:
        warn(f"the provider {name!r} is not available, so {next(iter(selected))} is used")
    return selected


def _read_integer(options: Mapping[str, str], name: str) -> int:
    text = options.get(name, "0")
    with contextlib.suppress(ValueError):
        return int({"True": "1", "False": "0"}.get(text, text))
    raise invalid_argument(f"the provider's option {name!r} must be an integer, but is {text!r}")


def read_cuda_options(options: Mapping[str, str]) -> tuple[dict[str, Any], int | None]:
    """The keywords for `compile`, and the caller's stream. Other options only tune ONNX Runtime."""
    require_first_gpu(_read_integer(options, "device_id"))
    keywords = {"target": "cuda", "tf32": bool(_read_integer(options, "use_tf32"))}
    return keywords, _read_integer(options, "user_compute_stream") or None


def require_first_gpu(device_id: int) -> None:
    if device_id != 0:
        raise unsupported(
            f"device_id must be 0, but is {device_id!r}; choose a GPU with CUDA_VISIBLE_DEVICES"
        )
