package main

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// parseDuration takes a bare number for seconds, as curl does.
func parseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("want a time such as 500ms, 3s or 5m")
	}
	return d, nil
}

// setDuration is for a field whose zero means its default, so a given zero becomes the least there is.
func setDuration(field *time.Duration) func(string) error {
	return func(text string) error {
		d, err := parseDuration(text)
		*field = max(d, time.Nanosecond)
		return err
	}
}

// setPositiveDuration is for a time at which zero could mean "at once" as well as "never".
func setPositiveDuration(field *time.Duration) func(string) error {
	return func(text string) (err error) {
		if *field, err = parseDuration(text); err == nil && *field == 0 {
			return errors.New(`want a time above 0, since 0 could mean "at once" or "never"`)
		}
		return err
	}
}

// setLimit is for a field whose zero means its default, and a negative value no limit. A given zero is no limit.
func setLimit(field *time.Duration) func(string) error {
	return func(text string) error {
		d, err := parseDuration(text)
		*field = cmp.Or(d, -1)
		return err
	}
}

// setOptionalDuration is for a field whose zero means off.
func setOptionalDuration(field *time.Duration) func(string) error {
	return func(text string) (err error) {
		*field, err = parseDuration(text)
		return err
	}
}

var sizeForm = regexp.MustCompile(`^\s*([0-9]+)\s*(?:([kmg])i?)?b?\s*$`)

func setSize[T int | int64](field *T) func(string) error {
	return func(text string) error {
		if parts := sizeForm.FindStringSubmatch(strings.ToLower(text)); parts != nil {
			shift := 10 * slices.Index([]string{"", "k", "m", "g"}, parts[2])
			if n, err := strconv.Atoi(parts[1]); err == nil && n > 0 && n <= math.MaxInt>>shift {
				*field = T(n << shift)
				return nil
			}
		}
		return errors.New("want a size such as 4096, 512K or 64M")
	}
}

func setChoice[T any](field *T, choices map[string]T) func(string) error {
	return func(text string) error {
		choice, ok := choices[strings.ToLower(strings.TrimSpace(text))]
		if !ok {
			return errors.New("want one of " + strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
		}
		*field = choice
		return nil
	}
}
