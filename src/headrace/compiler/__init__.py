"""From feeds and fetches to a plan: cut, simplify, rewrite, fuse and schedule. Knows no machine."""
