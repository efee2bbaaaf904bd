// Restart follows a feed across a dropped connection and a restart of the process.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/stitch/stitch/ssetest"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := ssetest.NewServer(ssetest.Script{
		Greeting: "retry: 100\n\n",
		Events:   ssetest.Numbered(5),
		Faults:   []ssetest.Fault{{Cut: ssetest.Destroy, At: 40}},
	})
	defer server.Close()
	dir, err := os.MkdirTemp("", "stitch-restart")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.Chdir(dir); err != nil {
		return err
	}

	// Each call stands for one life of the process. The first dies after two events.
	var handled []string
	errCrash := errors.New("crash")
	for _, most := range []int{2, 100} {
		err := follow(context.Background(), server.URL, func(data string) error {
			if len(handled) == most {
				return errCrash
			}
			handled = append(handled, data)
			return nil
		})
		if err != nil && !errors.Is(err, errCrash) {
			return err
		}
		fmt.Printf("stopped with %q\n", handled)
	}
	return nil
}
