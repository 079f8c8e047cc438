"""The virtual machine that runs a program: its instructions, driver, threads and memory."""
