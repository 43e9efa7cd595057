"""Where tasks run, in this process or on Dask workers, and how long they take. No task touches the store."""
