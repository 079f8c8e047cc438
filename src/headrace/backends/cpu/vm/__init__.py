"""The machine that runs a plan: its instructions, its driver, its threads and its memory."""
