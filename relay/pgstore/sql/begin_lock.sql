-- One batch of runs begins at a time, so that limits and names hold across instances. Reads go on.
LOCK TABLE stitch_schema IN EXCLUSIVE MODE
