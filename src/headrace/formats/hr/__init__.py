"""headrace's own file, as docs/reference/file-format.md describes it."""
