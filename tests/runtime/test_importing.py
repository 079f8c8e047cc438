"""Heavy dependencies are imported only when they are needed."""

import subprocess
import sys

LATE = {"llvmlite", "google.protobuf", "PIL", "click", "ml_dtypes", "asyncio"}


def test_importing_headrace_loads_little_beyond_numpy():
    script = "import sys, headrace; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded and not loaded & LATE
