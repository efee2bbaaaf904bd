SELECT current_setting('autovacuum')::boolean, current_setting('transaction_read_only')::boolean
