"""Jobs on other machines, through Dask, MPI or any executor."""
