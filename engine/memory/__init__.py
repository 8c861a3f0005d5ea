"""Static memory planning: buffers with known lifetimes go into the smallest arena that can be found."""

from engine.memory.arena import Arena, Memory
from engine.memory.buffer_csv import buffers_csv, read_buffers
from engine.memory.lifespan import Lifespan
from engine.memory.liveness import Peak, lifespans, live_bytes, lower_bound, peak
from engine.memory.planners import PLANNERS, allocate
from engine.memory.pool import TensorPool
from engine.memory.problem import Allocation, Buffer, BufferKind
from engine.memory.reordering import MemoryUse, Reordering, reorder
from engine.memory.validate import violations
