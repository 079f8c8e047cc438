"""Tables, in files and in memory, as streams of Arrow record batches.

Importing this needs PyArrow, and says how to install it where it is missing.
"""

from headrace.data.tables.allocator import load_pyarrow
from headrace.errors import extra

with extra("data", "Reading a table"):
    load_pyarrow()
