"""What runs inside one of a sweep's Tune trials."""
