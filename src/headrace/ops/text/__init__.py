"""The core ops over strings, with their plain kernels. `hr.strings` offers them."""
