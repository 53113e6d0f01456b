"""The two places that can hold files: a mounted filesystem, and an S3 bucket."""
