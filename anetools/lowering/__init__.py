"""Op shorthands to H13 tasks, with their buffers placed in L2 or scratch."""
