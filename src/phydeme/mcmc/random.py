"""Random numbers for kernels. The generator's state is an array, so a checkpoint can store it.

The generator is SFC64, bitwise identical to NumPy's.
"""

import math

import numpy as np
from numpy.typing import NDArray

from phydeme.jit.decorators import inline, kernel

RngState = NDArray[np.uint64]


def derive_child_seed(seed: np.random.SeedSequence, *key: int) -> np.random.SeedSequence:
    """Derive an independent seed from `seed` and `key`. Unlike `spawn`, it ignores earlier calls."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def create_rng_state(seed: np.random.SeedSequence) -> RngState:
    return np.array(np.random.SFC64(seed).state["state"]["state"], np.uint64)


@inline
def draw_uniform(rng_state: RngState) -> float:
    """Draw uniformly from the open interval (0, 1)."""
    word_a, word_b, word_c, counter = rng_state[0], rng_state[1], rng_state[2], rng_state[3]
    bits = word_a + word_b + counter
    rng_state[0] = word_b ^ (word_b >> np.uint64(11))
    rng_state[1] = word_c + (word_c << np.uint64(3))
    rng_state[2] = ((word_c << np.uint64(24)) | (word_c >> np.uint64(40))) + bits
    rng_state[3] = counter + np.uint64(1)
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@inline
def draw_integer(rng_state: RngState, stop: int) -> int:
    """Draw an integer uniformly from [0, stop)."""
    return int(draw_uniform(rng_state) * stop)


@inline
def draw_rounded(rng_state: RngState, mean: float) -> int:
    """Round `mean` down or up at random, so that the expectation is `mean`."""
    return int(mean + draw_uniform(rng_state)) if mean else 0


@inline
def draw_exponential(rng_state: RngState) -> float:
    return -math.log(draw_uniform(rng_state))


@inline
def draw_acceptance(rng_state: RngState, log_ratio: float) -> bool:
    """Draw the Metropolis-Hastings decision. A `log_ratio` of NaN is rejected."""
    return log_ratio >= 0 or math.log(draw_uniform(rng_state)) < log_ratio


@kernel
def draw_normal(rng_state: RngState) -> float:
    """Draw from the standard normal distribution, by Marsaglia's polar method."""
    while True:
        x, y = 2 * draw_uniform(rng_state) - 1, 2 * draw_uniform(rng_state) - 1
        squared_radius = x * x + y * y
        if squared_radius < 1:
            return x * math.sqrt(-2 * math.log(squared_radius) / squared_radius)


@inline
def draw_bactrian(rng_state: RngState) -> float:
    """Draw a symmetric step with a magnitude in (0.5, 1.5), which mixes faster than a normal step."""
    signed_uniform = 2 * draw_uniform(rng_state) - 1
    return math.copysign(0.5 + abs(signed_uniform), signed_uniform)


@kernel
def draw_gamma(rng_state: RngState, shape: float) -> float:
    """Draw from the gamma distribution with scale 1, by Marsaglia and Tsang's method."""
    small_shape_factor = draw_uniform(rng_state) ** (1 / shape) if shape < 1 else 1.0
    shifted_shape = shape + (2 / 3 if shape < 1 else -1 / 3)
    while True:
        z = draw_normal(rng_state)
        cube_root = 1 + z / math.sqrt(9 * shifted_shape)
        cube = cube_root * cube_root * cube_root
        if not cube > 0:
            continue
        if math.log(draw_uniform(rng_state)) < z * z / 2 + shifted_shape * (1 - cube + math.log(cube)):
            return small_shape_factor * shifted_shape * cube
