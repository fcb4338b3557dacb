"""Runs the steps of a job, in one part or in many. Nothing here knows what the steps compute."""
