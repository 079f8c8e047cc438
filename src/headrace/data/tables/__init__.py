"""Tables, in files and in memory, as streams of Arrow record batches.

Importing this needs PyArrow, and says how to install it where it is missing.
"""

from headrace.errors import extra

with extra("data", "Reading a table"):
    import pyarrow  # noqa: F401
