"""A user's table to numbers and back.

`Schema` maps a table to a float64 matrix of *values*. `Encoding` maps values to
intervals on a real *axis* for each column, which is where densities live.
"""

from .axes import Cells
from .encoding import Encoding
from .layout import reserved_mass
from .schema import Schema
from .tables import Table, as_table

__all__ = ["Cells", "Encoding", "Schema", "Table", "as_table", "reserved_mass"]
