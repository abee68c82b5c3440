"""The Python side of rljob. Importing it imports neither PyTorch nor Gymnasium."""

from typing import TYPE_CHECKING

__all__ = ["save_encoder"]

if TYPE_CHECKING:
    from .encoder import save_encoder
else:

    def __getattr__(name: str) -> object:
        if name != "save_encoder":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .encoder import save_encoder

        return save_encoder
