"""From stored metrics to a paper's statistics, tables and figures. Needs neither torch nor Ray."""
