"""The CPU's own passes over a plan: those that know its kernels, registers and caches."""
