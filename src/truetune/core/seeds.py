"""Random streams named by their purpose, so that drawing from one never moves another."""

import hashlib

import numpy as np


def derive(seed: int, *purpose: object) -> int:
    """A 32-bit seed that depends only on `seed` and the words of `purpose`."""
    name = "\x1f".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=4).digest())


def stream(seed: int, *purpose: object) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
