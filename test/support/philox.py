"""The random number generator in NumPy, written from docs/dropout.md."""

import numpy as np

WORD = 2**32 - 1


def philox(counter, key):
    """Philox4x32-10. Each word may be an array."""
    c0, c1, c2, c3 = np.broadcast_arrays(*(np.atleast_1d(np.uint64(word)) for word in counter))
    k0, k1 = map(int, key)
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (
            (second >> 32) ^ c1 ^ k0,
            second & WORD,
            (first >> 32) ^ c3 ^ k1,
            first & WORD,
        )
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return np.stack([c0, c1, c2, c3], axis=-1).astype("<u4")


def draw(shape, dtype, seed, step=0, site=0, stream=0, onnx_seed=0):
    """The random bits of each element of a tensor, as unsigned integers of `dtype`."""
    (derived,) = philox([step & WORD, step >> 32, site, stream], [seed & WORD, seed >> 32])
    count = int(np.prod(shape))
    blocks = np.arange(count * np.dtype(dtype).itemsize // 16 + 1, dtype=np.uint64)
    high = [int(derived[2]) ^ (onnx_seed & WORD), int(derived[3]) ^ (onnx_seed >> 32 & WORD)]
    stream_bytes = philox([blocks & WORD, blocks >> 32, *high], derived[:2])
    return stream_bytes.reshape(-1).view(dtype)[:count].reshape(shape)


def dropout_mask(shape, ratio, seed, axes=(), **position):
    threshold = min(max(int(float(ratio) * 65536 + 0.5), 1), 65535) if ratio > 0 else 0
    shared = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return np.broadcast_to(draw(shared, "<u2", seed, **position) >= threshold, shape)
