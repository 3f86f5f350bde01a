"""L-BFGS over weights that are split between banks, for all fits at once."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from fedstack.arrays import Floats
from fedstack.learners.design import Design, NotConverged

# On the length of the gradient. The last step gains about one digit more.
_TOLERANCE = 3e-6
# The rounding error of a product, below which a residual means nothing.
_NOISE = 1e-7
_MEMORY = 10
_MAX_GRADIENTS = 200
# How far one step may move a bank's score for any row, which keeps exponentials in range.
_MAX_MOVE = 4.0


def minimize(
    design: Design, l2: float, start: Floats, first: Floats, gradient: Callable[[Floats], Floats]
) -> Floats:
    """Minimise a convex mean loss plus `l2 / 2` times the squared standardised weights.

    `gradient` gives the loss's gradient at given weights, and `first` is its value at `start`.
    The hidden Gram matrix is the first guess of the Hessian, so scale the loss to have a second
    derivative near 1. The line search needs slopes only, as the loss would cost more products.
    """
    penalty = l2 * design.ridge
    weights, slope = start, first + penalty * start
    history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_MEMORY)
    done = np.zeros(start.shape[1], dtype=bool)
    gradients, first_size = 0, 0.0
    while True:
        size = np.sqrt(design.dot(slope, slope / (1 + penalty)))
        direction = _direction(design, l2, slope * ~done, history)
        last = ~done & (size <= _TOLERANCE)
        weights, direction, done = weights + direction * last, direction * ~last, done | last
        if done.all():
            return weights
        first_size = first_size or size.max()
        design.secure.progress(math.log(size.max() / first_size, _TOLERANCE / first_size))

        descent = design.dot(slope, direction)
        move = np.abs(np.where(design.fits, design.z @ direction, 0)).max(axis=0)
        halvings = np.ceil(np.log2(np.maximum(move / _MAX_MOVE, 1)))
        length = 0.5 ** design.secure.sum(halvings, "scale")
        while True:
            if (gradients := gradients + 1) > _MAX_GRADIENTS:
                raise NotConverged
            trial = weights + length * direction
            trial_slope = gradient(trial) + penalty * trial
            rise = design.dot(trial_slope, direction)
            too_far = rise > -0.7 * descent
            if not too_far.any():
                break
            secant = descent[too_far] / (descent - rise)[too_far]
            length[too_far] *= np.maximum(secant, 0.2)

        curvature = length * (rise - descent)
        inverse = (curvature > 0) / np.where(curvature > 0, curvature, 1)
        history.append((trial - weights, trial_slope - slope, inverse))
        weights, slope = trial, trial_slope


def _direction(
    design: Design, l2: float, slope: Floats, history: deque[tuple[Floats, Floats, Floats]]
) -> Floats:
    """The two-loop recursion."""
    direction, amounts = -slope, []
    for step, change, inverse in reversed(history):
        amounts.append(inverse * design.dot(step, direction))
        direction = direction - amounts[-1] * change
    direction = design.solve(direction, l2, _NOISE, reduction=0.01)
    for step, change, inverse in history:
        direction = direction + step * (amounts.pop() - inverse * design.dot(change, direction))
    return direction
