"""Tables, in files and in memory, as streams of Arrow record batches.

Importing this needs PyArrow, and says how to install it where it is missing.
"""

import os
import sys

from headrace.errors import extra

# PyArrow's own allocator holds huge pages for each thread, which NumPy and the kernels cannot use.
# A pass is as fast on the system's, in a third less memory. PyArrow chooses once, as it is loaded.
_POOL = "ARROW_DEFAULT_MEMORY_POOL"
_is_open = sys.platform == "linux" and _POOL not in os.environ
try:
    if _is_open:
        os.environ[_POOL] = "system"
    with extra("data", "Reading a table"):
        import pyarrow

    pyarrow.default_memory_pool()
finally:
    if _is_open:
        del os.environ[_POOL]
