"""TensorFlow graphs: the GraphDef file, and the importer that its relatives share."""
