"""The bijections, by the names that users and saved models know them by."""

from .autoregressive import Autoregressive
from .bijection import Bijection

BIJECTIONS: dict[str, type[Bijection]] = {"autoregressive": Autoregressive}
