"""What a sweep keeps, on a local disk, NFS or S3. docs/reliability.md gives the format."""
