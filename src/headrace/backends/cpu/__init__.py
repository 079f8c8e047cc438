"""The back end that generates machine code for the CPU, which users call "native"."""
