"""The bijections, by the names that saved models know them by."""

from .autoregressive import Autoregressive
from .bijection import Bijection
from .clustered import Clustered
from .dense import Dense
from .pixels import Pixels
from .reordered import Reordered

BIJECTIONS: dict[str, type[Bijection]] = {
    "autoregressive": Autoregressive,
    "clustered": Clustered,
    "dense": Dense,
    "pixels": Pixels,
    "reordered": Reordered,
}
