"""Running a study on Dask: clusters, tasks, retries and progress."""
