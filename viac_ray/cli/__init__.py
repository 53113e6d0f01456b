"""The `viac` command. One thin module per command; heavy imports happen inside the commands."""
