"""The bijections, by the names that users and saved models know them by."""

from .autoregressive import Autoregressive
from .bijection import Bijection
from .dense import Dense

BIJECTIONS: dict[str, type[Bijection]] = {
    "autoregressive": Autoregressive,
    "dense": Dense,
}
