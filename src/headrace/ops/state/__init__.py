"""Variables and tables, which keep their values from run to run."""
