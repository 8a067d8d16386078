"""Converts what earlier releases stored, as it loads. Nothing else knows of the old formats."""
