"""Search: drawing candidates, racing them, and confirming the winner. Nothing here touches storage."""
