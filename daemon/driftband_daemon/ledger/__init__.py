"""The ledger: tables, and the reading and writing of their rows. It decides nothing."""
