"""The process that holds a sweep, hands its packs to Tune, and retries what is lost."""
