"""`hr.listeners`: objects that watch a run or a fit, given to one call or kept in `g.listeners`."""

from headrace.runtime.listeners import Event, Listener, MemoryProbe, NodeEvent, Recorder, Tracer
from headrace.train.loop.listeners import Checkpoint, CsvLog, EarlyStopping, ReduceOnPlateau

__all__ = [
    "Checkpoint",
    "CsvLog",
    "EarlyStopping",
    "Event",
    "Listener",
    "MemoryProbe",
    "NodeEvent",
    "Recorder",
    "ReduceOnPlateau",
    "Tracer",
]
__dir__ = __all__.copy
