"""Live screening beside the LIS: the store, intake, verdicts, the outbox and the review pages."""
