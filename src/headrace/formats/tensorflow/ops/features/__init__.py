"""Converters of feature preprocessing: strings, tables, records, sparse and ragged tensors."""
