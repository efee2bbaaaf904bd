package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay/pgstore"
)

// postgresConnections applies unless the URL says otherwise. pgx would open one for each core.
const postgresConnections = 8

type postgresFlags struct {
	url     string
	options pgstore.Options
}

func (f *postgresFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "postgres", "", "store streams at this postgres:// `URL`, not in memory (default $"+postgresVariable+")")
	f.addSchema(flags)
}

func (f *postgresFlags) addSchema(flags *pflag.FlagSet) {
	flags.StringVar(&f.options.Schema, "postgres-schema", "", "keep the tables in the schema of this `name` (default: the role's search_path)")
}

func (f *postgresFlags) settle(flags *pflag.FlagSet) error {
	f.url = strings.TrimSpace(f.url)
	if f.url == "" && flags.Changed("postgres-schema") {
		return usagef("--postgres-schema needs --postgres or %s", postgresVariable)
	}
	return nil
}

func (f *postgresFlags) connect(ctx context.Context) (_ database, closeClient func(), err error) {
	config, err := pgxpool.ParseConfig(f.url)
	// pgx's error may quote the password. So would later ones, if a bare @ or / in it has put the rest of it elsewhere.
	if err != nil || strings.Contains(config.ConnConfig.Host+config.ConnConfig.Database, "@") {
		return nil, nil, usagef("--postgres wants a URL such as postgres://user:password@127.0.0.1:5432/app, "+
			"with signs in the password percent-encoded, and any files that it names in place; so does %s", postgresVariable)
	}
	if !strings.Contains(f.url, "pool_max_conns") {
		config.MaxConns = postgresConnections
	}
	params := config.ConnConfig.RuntimeParams
	params["application_name"] = cmp.Or(params["application_name"], "stitch")
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, nil, err
	}
	return pgstore.New(pool, f.options), pool.Close, nil
}

const postgresSQLHelp = `Usage: stitch postgres-sql [flags]

Prints the SQL that makes the tables of stitch relay --postgres, for teams that
run their own migrations. The relay makes them by itself if its role may.

Example:
  stitch postgres-sql | psql --single-transaction "$DATABASE_URL" -f -
`

func printPostgresSQL(args []string, c *console) error {
	flags := pflag.NewFlagSet("postgres-sql", pflag.ContinueOnError)
	var f postgresFlags
	f.addSchema(flags)
	if err := parse(flags, args, postgresSQLHelp, c); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return usagef("postgres-sql only prints, and takes no URL or other argument")
	}
	return c.write([]byte(pgstore.SQL(f.options)))
}
