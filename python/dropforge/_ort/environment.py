"""ONNX Runtime's settings for the whole process."""

from dataclasses import dataclass


@dataclass
class _Defaults:
    seed: int | None = None
    threads: int = 0


defaults = _Defaults()


def set_seed(seed: int) -> None:
    """Seed the sessions that are created later, unless they are given a `seed` of their own."""
    defaults.seed = seed % 2**64


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Set the number of threads for sessions whose `use_per_session_threads` is false."""
    defaults.threads = intra_op_num_threads


def set_default_logger_severity(level: int) -> None:
    """Has no effect. The compiler's warnings are Python warnings, so filter those instead."""


def set_default_logger_verbosity(level: int) -> None:
    """Has no effect, since Dropforge keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect, since Dropforge has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect, since Dropforge has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect, since the runtime finds NVIDIA's libraries itself, pip's included."""
