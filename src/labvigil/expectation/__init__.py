"""What each result should have been, from the patient's history and from patients at large."""
