"""The executors that run batch jobs, locally or on a Dask cluster."""
