"""Recording an update once and replaying it: as a CUDA graph, or on a CPU as a tape."""
