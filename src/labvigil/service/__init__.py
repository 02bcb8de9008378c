"""Live screening beside the LIS: the store, intake, verdicts, the outbox and the review pages."""

# On a few specimens, the libraries' threads cost more than they gain.
ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
