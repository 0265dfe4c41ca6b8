"""Everything that runs PyTorch. Nothing here starts JAX."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feature_export.backbone import Query
    from feature_export.torch_reader import TorchReader

__all__ = ["Query", "TorchReader"]


def __getattr__(name: str) -> Any:
    """Imports PyTorch only once it is wanted."""
    if name not in __all__:
        raise AttributeError(name)
    from feature_export import backbone, torch_reader

    return backbone.Query if name == "Query" else torch_reader.TorchReader
