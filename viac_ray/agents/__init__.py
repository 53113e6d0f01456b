"""The learning itself, in torch. Every tensor has a leading run axis, and one update serves CPU and GPU."""
