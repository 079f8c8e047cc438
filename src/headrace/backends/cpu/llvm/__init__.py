"""A small language for writing vector code, and the way from it to callable addresses."""
