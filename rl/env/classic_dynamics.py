"""The equations of motion of Gymnasium's classic-control tasks, for one copy in floats or for many in arrays.

Each takes the functions to compute with, the state and the action. It gives the next state, the observation, the reward
and whether the episode has terminated. The order of the operations and the roundings to float32 are those of
Gymnasium's envs, so that even a chaotic episode is the same.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Values = Sequence[Any]
Transition = tuple[Values, Values, Any, Any]


@dataclass(frozen=True, slots=True)
class Maths:
    sin: Callable[[Any], Any]
    cos: Callable[[Any], Any]
    power: Callable[[Any, float], Any]
    clip: Callable[[Any, float, float], Any]
    where: Callable[[Any, Any, Any], Any]
    any: Callable[[Any], Any]
    single: Callable[[Any], Any]  # The nearest float32, as a float64.


FLOATS = Maths(
    sin=math.sin,
    cos=math.cos,
    power=math.pow,
    clip=lambda x, low, high: low if x < low else high if x > high else x,
    where=lambda condition, yes, no: yes if condition else no,
    any=bool,
    single=lambda x: float(np.float32(x)),
)
ARRAYS = Maths(
    sin=np.sin,
    cos=np.cos,
    power=np.float_power,
    clip=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    where=np.where,
    any=np.count_nonzero,
    single=lambda x: x.astype(np.float32).astype(np.float64),
)

_POLE_LIMIT = 12 * 2 * math.pi / 360
_THOUSANDTH, _POWER, _MAX_SPEED, _LEFT, _RIGHT, _FLAG = np.array(
    [0.001, 0.0015, 0.07, -1.2, 0.6, 0.45], np.float32
).tolist()


def cart_pole(m: Maths, state: Values, action: Any) -> Transition:
    """Barto, Sutton and Anderson 1983, by Euler's method. The masses are 1 and 0.1, and half the pole is 0.5 long."""
    x, speed, angle, spin = state
    sin, cos = m.sin(angle), m.cos(angle)
    push = (action * 20.0 - 10.0 + 0.05 * (spin * spin) * sin) / 1.1
    turning = (9.8 * sin - cos * push) / (0.5 * (4.0 / 3.0 - 0.1 * (cos * cos) / 1.1))
    x, angle = x + 0.02 * speed, angle + 0.02 * spin
    state = x, speed + 0.02 * (push - 0.05 * turning * cos / 1.1), angle, spin + 0.02 * turning
    return state, state, 1.0, (abs(x) > 2.4) | (abs(angle) > _POLE_LIMIT)


def pendulum(m: Maths, state: Values, action: Any) -> Transition:
    """A rod of mass and length 1, under a gravity of 10."""
    angle, spin = state
    torque = m.clip(action, -2.0, 2.0)
    from_top = (angle + math.pi) % math.tau - math.pi
    cost = m.power(from_top, 2.0) + 0.1 * m.power(spin, 2.0) + m.single(_THOUSANDTH * m.single(torque * torque))
    spin = m.clip(spin + (15.0 * m.sin(angle) + m.single(3.0 * torque)) * 0.05, -8.0, 8.0)
    angle = angle + spin * 0.05
    return (angle, spin), (m.cos(angle), m.sin(angle), spin), -cost, False


def mountain_car(m: Maths, state: Values, action: Any) -> Transition:
    """Moore 1990."""
    x, speed = state
    speed = m.clip(speed + ((action - 1) * 0.001 - 0.0025 * m.cos(3.0 * x)), -0.07, 0.07)
    x = m.clip(x + speed, -1.2, 0.6)
    state = x, m.where((x == -1.2) & (speed < 0.0), 0.0, speed)
    return state, state, -1.0, (x >= 0.5) & (speed >= 0.0)


def continuous_mountain_car(m: Maths, state: Values, action: Any) -> Transition:
    """Its state is in float32, except after a reset."""
    x, speed = state
    slope = m.cos(m.where(m.single(x) == x, m.single(3.0 * x), 3.0 * x))
    gain = m.single(m.single(m.clip(action, -1.0, 1.0) * _POWER) - m.single(0.0025 * slope))
    speed = m.clip(m.single(speed + gain), -_MAX_SPEED, _MAX_SPEED)
    x = m.clip(m.single(x + speed), _LEFT, _RIGHT)
    state, arrived = (x, m.where((x == _LEFT) & (speed < 0.0), 0.0, speed)), (x >= _FLAG) & (speed >= 0.0)
    return state, state, 100.0 * arrived - action * action * 0.1, arrived


def acrobot(m: Maths, state: Values, action: Any) -> Transition:
    """Sutton and Barto 1998, section 11.3, by one Runge-Kutta step of 0.2 s."""
    torque = action - 1.0
    slopes = [_acrobot_slope(m, state, torque)]
    for seconds in 0.1, 0.1, 0.2:
        slopes.append(_acrobot_slope(m, [now + seconds * rate for now, rate in zip(state, slopes[-1])], torque))
    upper, lower, upper_spin, lower_spin = [
        now + 0.2 / 6.0 * (a + 2.0 * b + 2.0 * c + d) for now, a, b, c, d in zip(state, *slopes)
    ]
    upper, lower = _within_a_turn(m, upper), _within_a_turn(m, lower)
    spins = m.clip(upper_spin, -4 * math.pi, 4 * math.pi), m.clip(lower_spin, -9 * math.pi, 9 * math.pi)
    cos = m.cos(upper)
    is_up = -cos - m.cos(lower + upper) > 1.0
    return (upper, lower, *spins), (cos, m.sin(upper), m.cos(lower), m.sin(lower), *spins), is_up - 1.0, is_up


def _acrobot_slope(m: Maths, state: Values, torque: Any) -> Values:
    """In the book's symbols. Each link's mass, length and moment of inertia is 1, with its centre of mass halfway."""
    upper, lower, upper_spin, lower_spin = state
    sin, cos = m.sin(lower), m.cos(lower)
    d1, d2 = 0.25 + (1.25 + cos) + 1.0 + 1.0, 0.25 + 0.5 * cos + 1.0
    phi2 = 0.5 * 9.8 * m.cos(upper + lower - math.pi / 2)
    swing = -0.5 * m.power(lower_spin, 2.0) * sin - lower_spin * upper_spin * sin
    phi1 = swing + 1.5 * 9.8 * m.cos(upper - math.pi / 2) + phi2
    bending = (torque + d2 / d1 * phi1 - 0.5 * m.power(upper_spin, 2.0) * sin - phi2) / (1.25 - m.power(d2, 2.0) / d1)
    return upper_spin, lower_spin, -(d2 * bending + phi1) / d1, bending


def _within_a_turn(m: Maths, angle: Any) -> Any:
    while m.any(abs(angle) > math.pi):
        angle = angle - math.tau * (1.0 * (angle > math.pi) - (angle < -math.pi))
    return angle
