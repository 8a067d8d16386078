"""Files and frames: from a table as people keep it to checked columns and an order of events, and back."""
