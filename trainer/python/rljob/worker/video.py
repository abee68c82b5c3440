"""Records an environment's first episode as a video."""

import inspect
import os
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from .config import UnusableError
from .layers import Env
from .pixels import Camera

DEFAULT_FPS = 30
NO_FRAMES = "--video needs an environment that renders: with render_mode='rgb_array', render() gives an RGB array"


def with_rgb_rendering(create: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a factory that passes `render_mode="rgb_array"` to `create`.

    A factory without that parameter is returned unchanged, since it may choose the mode itself.
    """
    # pygame would look for a display, which drawing into an array does not need.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    parameters = inspect.signature(create).parameters.values()
    if any(parameter.name == "render_mode" or parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return partial(_create_rendering, create)
    return create


def _create_rendering(create: Callable[..., Any], **kwargs: Any) -> Any:
    try:
        return create(**kwargs | {"render_mode": "rgb_array"})
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        raise UnusableError(NO_FRAMES) from None


class VideoRecorder:
    """Encodes the frames of the first episode into the file at `path`."""

    def __init__(self, path: str, render: Callable[[], Any], metadata: Mapping[str, Any]) -> None:
        self.path, self.render = path, render
        self.fps = metadata.get("render_fps") or DEFAULT_FPS
        self.encoder: Generator[None, Any, None] | None = None
        self.has_started = False

    def begin(self) -> None:
        """Starts the video at the first reset, and ends it at the second."""
        if self.has_started:
            return self.end()
        self.has_started = True
        try:
            frame = self.render()
        except NotImplementedError:
            frame = None
        if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] != 3:
            raise UnusableError(NO_FRAMES)
        import imageio_ffmpeg

        # H.264 needs sides of even length. A GIF needs a palette, and viewers slow down one of over 50 frames a second.
        options: dict[str, Any] = {"macro_block_size": 2}
        if self.path.endswith(".gif"):
            filters = f"fps={min(self.fps, 50)},split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
            options = {"macro_block_size": 1, "codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", filters]}
        size = (frame.shape[1], frame.shape[0])
        self.encoder = imageio_ffmpeg.write_frames(self.path, size, fps=self.fps, ffmpeg_log_level="error", **options)
        self.encoder.send(None)
        self.capture_frame()

    def capture_frame(self) -> None:
        if self.encoder:
            self.encoder.send(np.ascontiguousarray(self.render(), np.uint8))

    def end(self) -> None:
        if self.encoder:
            self.encoder.close()
        self.encoder = None


class RecordVideo(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, path: str) -> None:
        super().__init__(env)
        self.recorder = VideoRecorder(path, Camera(env), env.metadata)

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        self.recorder.begin()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.recorder.capture_frame()
        return result
