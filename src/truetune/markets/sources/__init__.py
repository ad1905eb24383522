"""Downloading prediction markets."""
