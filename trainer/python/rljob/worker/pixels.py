"""Uses rendered frames as observations, also on machines without a display."""

import ctypes
import os
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from .config import Size, UnusableError
from .faults import BadDataError, missing_module
from .layers import Env


def choose_renderer() -> None:
    """Sets MUJOCO_GL unless it is set. MuJoCo reads it on import, and would otherwise look for a window."""
    if "MUJOCO_GL" not in os.environ:
        fallback = "glfw" if os.environ.get("DISPLAY") else "disable"
        os.environ["MUJOCO_GL"] = "egl" if has_egl() else "osmesa" if load_library("libOSMesa.so.8") else fallback


def load_library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def has_egl() -> bool:
    """Returns whether the EGL library is present and has a driver that offers a device."""
    if (egl := load_library("libEGL.so.1")) is None:
        return False
    egl.eglGetProcAddress.restype = ctypes.c_void_p
    if not (address := egl.eglGetProcAddress(b"eglQueryDevicesEXT")):
        return False
    query = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(address)
    devices = ctypes.c_int()
    return bool(query(0, None, ctypes.byref(devices))) and devices.value > 0


def arguments(spec: EnvSpec, size: Size) -> dict[str, Any]:
    """Returns the arguments that make a task render. MuJoCo tasks render at `size`, and other frames are resized."""
    if spec.namespace == "dm_control":
        return {"render_mode": "rgb_array", "render_kwargs": {"camera_id": 0, **size}}
    if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        return {"render_mode": "rgb_array", **size}
    return {"render_mode": "rgb_array"}


class PixelObservation(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: Env, size: Size) -> None:
        super().__init__(env)
        if env.render_mode != "rgb_array":
            raise UnusableError("environment.pixels needs an environment made with render_mode='rgb_array'")
        self.shape = (size["height"], size["width"], 3)
        self.observation_space = gymnasium.spaces.Box(0, 255, self.shape, np.uint8)
        self.camera = Camera(env)

    def observation(self, observation: Any) -> Any:
        frame = self.camera()
        if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] != 3:
            raise BadDataError(f"a frame that is not an RGB array: {getattr(frame, 'shape', frame)!r:.60}")
        if frame.shape == self.shape:
            return frame
        import cv2

        return cv2.resize(frame, (self.shape[1], self.shape[0]), interpolation=cv2.INTER_AREA)


class Camera:
    """Renders an environment, and explains what to install if MuJoCo's first frame fails."""

    def __init__(self, env: Env) -> None:
        self.env, self.has_rendered = env, False

    def __call__(self) -> Any:
        # Gymnasium's MuJoCo tasks draw in whichever OpenGL context is current, and a worker holds several.
        if viewer := getattr(getattr(self.env.unwrapped, "mujoco_renderer", None), "viewer", None):
            viewer.make_context_current()
        try:
            frame = self.env.render()
        except Exception as error:
            if self.has_rendered or "mujoco" not in sys.modules or missing_module(error):
                raise
            raise UnusableError(
                f"MuJoCo cannot render with MUJOCO_GL={os.environ['MUJOCO_GL']}; install EGL (on Debian: libegl1, "
                f"libegl-mesa0, libgl1-mesa-dri and libopengl0) or OSMesa (libosmesa6). The error was: {error}"
            ) from error
        self.has_rendered = True
        return frame
