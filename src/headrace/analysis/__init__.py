"""What can be told of a graph without running it: constants, liveness and the batch's rows."""
