"""Training on a Dask cluster. Only `fastnn.dask` imports this package."""
