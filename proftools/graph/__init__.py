"""Function costs, the call graph, estimated stacks and pruning by thresholds."""
