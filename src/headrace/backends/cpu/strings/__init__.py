"""The hot ops over strings, on packed buffers: small generated routines that Python calls."""
