SELECT pg_notify(channel, 'ping') FROM stitch_schema
