"""Downloading bars."""
