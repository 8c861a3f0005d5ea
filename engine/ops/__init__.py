"""What each operator is, whichever file it came from and whichever backend runs it."""

from engine.ops.table import traits_of, types_of
from engine.ops.traits import Axes, Keeps, Kind, Traits
