"""What stands behind the compiled algorithms: rows, memory, threads and kernels."""
