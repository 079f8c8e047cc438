"""Back ends: they turn a plan into something that runs."""
