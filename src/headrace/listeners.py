"""`hr.listeners`: callbacks that watch a run or a fit.

Pass them to one call as `listeners=`, or append them to `g.listeners` to watch every run.
"""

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
