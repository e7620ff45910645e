"""A sentence to speak, and a way to compare speech, whose phases move with rounding."""

from typing import Any

import numpy as np

PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


def measure_spectrum(sound: Any) -> Any:
    """The mean level in each of 32 bands."""
    frames = sound.ravel()[: sound.size // 64 * 64].reshape(-1, 64) * np.hanning(64)
    return np.sqrt(abs(np.fft.rfft(frames))[:, :32].mean(0))
