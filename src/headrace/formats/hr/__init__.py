"""headrace's own file, as docs/file-format.md describes it."""
