"""TF.js graph models: a GraphDef as JSON, with its weights in shards."""
