"""The analyzers and mappers that a preprocessing function calls."""
