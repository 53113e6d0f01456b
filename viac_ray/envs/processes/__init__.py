"""The processes that environments run in, so that none can disturb another, or take its trial down."""
