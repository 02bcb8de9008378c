"""Signals and alarms for each analyser and analyte, from patient results."""
