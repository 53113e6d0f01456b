"""What a launch would do, worked out from storage and the hardware before anything trains."""
