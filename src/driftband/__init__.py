"""Prediction intervals that stay calibrated under drift."""
