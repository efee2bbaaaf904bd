package consume

import "fmt"

// Count returns "1 event" or "2 events".
func Count[T int | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
