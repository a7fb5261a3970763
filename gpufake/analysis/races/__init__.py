"""Races between streams, found from ordering alone."""

from gpufake.analysis.races.analysis import RaceAnalysis

__all__ = ["RaceAnalysis"]
