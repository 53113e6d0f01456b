"""What a result came from: the user's own code and files, and the libraries' versions."""
