"""From the columns of the data to the feeds of a graph."""
