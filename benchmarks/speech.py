"""Comparing speech, whose phases and durations move with rounding."""

from typing import Any

import numpy as np


def measure_spectrum(sound: Any) -> Any:
    """The mean level in each of 32 bands."""
    frames = sound.ravel()[: sound.size // 64 * 64].reshape(-1, 64) * np.hanning(64)
    return np.sqrt(abs(np.fft.rfft(frames))[:, :32].mean(0))
