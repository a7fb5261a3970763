"""Checking the rules against real execution."""
