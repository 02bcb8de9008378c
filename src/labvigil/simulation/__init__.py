"""A synthetic hospital, and errors to plant in any results."""
