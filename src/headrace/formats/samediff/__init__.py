"""SameDiff's .fb files, which Deeplearning4j writes."""
