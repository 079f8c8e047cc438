"""Matrix products whose weights are unpacked from 2, 4 or 8 bits inside the kernel."""
