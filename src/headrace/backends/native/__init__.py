"""The native back end: machine code generated through LLVM for this CPU and this graph."""
