"""The results table, the analyte catalogue, units and settings."""
