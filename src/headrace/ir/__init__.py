"""The intermediate representation: values, nodes, blocks, their types and names. It knows no op."""
