package main

import (
	"os"
	"strings"

	"github.com/spf13/pflag"
)

const variablePrefix = "STITCH_"

// The flags whose URL may hold a password have a second variable.
const (
	redisVariable    = "STITCH_REDIS_URL"
	postgresVariable = "STITCH_POSTGRES_URL"
	onEndVariable    = "STITCH_ON_END_URL"
)

var urlVariables = map[string]string{redisVariable: "redis", postgresVariable: "postgres", onEndVariable: "on-end"}

const environmentHelp = `
Every flag can be a variable, such as STITCH_TO for --to. A flag wins.
`

// readEnvironment sets each flag that was not given from its variable, once for each of its lines.
// It returns the names of the variables that stand for no flag. No error quotes a value.
func readEnvironment(flags *pflag.FlagSet) (unknown []string, err error) {
	setBy := map[*pflag.Flag]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if value = strings.TrimSpace(value); value == "" || !strings.HasPrefix(strings.ToUpper(name), variablePrefix) {
			continue
		}
		switch flag := flagOf(flags, name); {
		case flag == nil:
			unknown = append(unknown, name)
		case setBy[flag] != "":
			return nil, usagef("%s and %s both stand for --%s: set only one", setBy[flag], name, flag.Name)
		case !flag.Changed:
			for line := range strings.Lines(value) {
				if err := flag.Value.Set(strings.TrimSpace(line)); err != nil {
					return nil, usagef("%s: %s", name, whyRefused(flag, err))
				}
			}
			flag.Changed, setBy[flag] = true, name
		}
	}
	return unknown, nil
}

func flagOf(flags *pflag.FlagSet, variable string) *pflag.Flag {
	variable = strings.ToUpper(variable)
	if name, ok := urlVariables[variable]; ok {
		return flags.Lookup(name)
	}
	return flags.Lookup(strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(variable, variablePrefix), "_", "-")))
}

// whyRefused replaces the errors of pflag's own types, which come from strconv and quote the value.
func whyRefused(flag *pflag.Flag, err error) string {
	switch flag.Value.Type() {
	case "bool":
		return "want true or false"
	case "int":
		return "want a number"
	}
	return err.Error()
}
