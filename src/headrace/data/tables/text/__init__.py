"""The readers of tables whose cells are spelt out: CSV, JSON and workbooks."""
