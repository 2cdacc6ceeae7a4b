"""Pictures of threads, warps and shared memory."""
