"""The report's figures. Only this package imports matplotlib, and it never opens a window."""
