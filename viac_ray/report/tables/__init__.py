"""A report's tables, and the sentences that stand above them."""
