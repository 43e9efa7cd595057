"""Tasks, and where they run: in this process or on Dask workers. A task never touches the store."""
