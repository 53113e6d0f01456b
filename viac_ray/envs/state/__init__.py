"""What an environment keeps between episodes, and bringing a new instance back to where another was."""
