"""From a sweep file to runs, from runs to packs, and from packs to Tune trials."""
