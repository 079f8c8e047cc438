"""Markdown for the results, with the machine that gave them."""

import platform
import re
from pathlib import Path


def cpu_name():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def print_table(caption, header, rows):
    print(f"{caption}, on {cpu_name()}:\n")
    for cells in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(cells), "|")
    print()
