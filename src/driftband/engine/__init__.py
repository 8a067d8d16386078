"""The engine: arrays in, arrays out. It reads no clock, file or database."""
