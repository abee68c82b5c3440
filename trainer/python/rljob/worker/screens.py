"""Turns an Atari game's screens into the observations of the standard preprocessing."""

from collections import deque

import numpy as np

from .spaces import Array

SIDE = 84
STACK = 4
# The weights with which the emulator converts RGB to gray.
LUMINANCE = np.array([0.2989, 0.5870, 0.1140])


def is_raw(observation: object) -> bool:
    """Returns whether `observation` is a raw screen: 160 pixels wide, in color or gray."""
    return isinstance(observation, np.ndarray) and observation.shape[1:] in ((160,), (160, 3))


def grayscale(screen: Array) -> Array:
    return (screen @ LUMINANCE + 0.5).astype(np.uint8) if screen.ndim == 3 else np.array(screen)


class FrameStack:
    """The last four screens, gray and resized. The first screen of an episode fills the whole stack."""

    def __init__(self) -> None:
        self.frames: deque[Array] = deque(maxlen=STACK)

    def push(self, *screens: Array) -> Array:
        """Max-pools `screens` into one frame, appends it, and returns the stack."""
        import cv2

        pooled = np.max([grayscale(screen) for screen in screens], axis=0)
        frame = cv2.resize(pooled, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        self.frames.extend([frame] * (1 if self.frames else STACK))
        return np.stack(self.frames)
