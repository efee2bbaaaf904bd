-- Returns whether autovacuum is on, whether transactions are read-only, and whether the server may log the arguments of statements.
SELECT current_setting('autovacuum')::boolean, current_setting('transaction_read_only')::boolean,
    current_setting('log_parameter_max_length') <> '0'
        AND (current_setting('log_min_duration_statement') <> '-1' OR current_setting('log_statement') = 'all')
