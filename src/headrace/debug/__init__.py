"""`hr.debug`: finding where a model's numbers go wrong. No call here changes the graph."""

from headrace.debug.checking import Check, Fault, check
from headrace.debug.divergence import Diff, Parting, diff
from headrace.debug.viewing import view
from headrace.viz.page import Page

__all__ = ["Check", "Diff", "Fault", "Page", "Parting", "check", "diff", "view"]
__dir__ = __all__.copy
