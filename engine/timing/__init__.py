"""What operations and Permutes cost: the ExecTime table, its store, its file formats, and estimates."""

from engine.timing.costs import permute_time, unit_time
from engine.timing.imported import imported_backends
from engine.timing.record import Record
from engine.timing.series import Series
from engine.timing.store import stored_times
from engine.timing.table import ExecTime
from engine.timing.time import NEVER_MEASURED, NOT_IMPLEMENTED, NoTime, Source, Time
from engine.timing.work import Work, work
