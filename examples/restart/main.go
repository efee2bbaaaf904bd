// Restart takes a stream up again after the process has stopped, from the id of
// the last event that it applied.
//
// The id comes from the program's own reading of the stream, not from Stitch's
// cursor: a buffered reader is ahead of the code that it feeds, so the cursor may
// name an event that was read and never applied.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// state is saved in one piece, so the id and the work that it stands for cannot disagree.
type state struct {
	LastID  string
	Applied []string
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := ssetest.NewServer(ssetest.Script{Events: ssetest.Numbered(5)})
	defer server.Close()
	dir, err := os.MkdirTemp("", "stitch-restart")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	// Each call stands for one life of the process. The first dies after two events.
	for _, most := range []int{2, 100} {
		s, err := consume(server.URL, filepath.Join(dir, "state.json"), most)
		if err != nil {
			return err
		}
		fmt.Printf("stopped at id %s with %q\n", s.LastID, s.Applied)
	}
	return nil
}

func consume(url, file string, most int) (state, error) {
	s, err := load(file)
	if err != nil {
		return s, err
	}
	req, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return s, err
	}
	if s.LastID != "" {
		req.Header.Set("Last-Event-ID", s.LastID) // Stitch starts from this cursor too
	}
	resp, err := transport.Wrap(nil, transport.Policy{Delay: 100 * time.Millisecond}).Do(req)
	if err != nil {
		return s, err
	}
	defer resp.Body.Close()

	lines := bufio.NewScanner(resp.Body)
	for most > 0 && lines.Scan() {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
		case "id":
			s.LastID = value
		case "data":
			s.Applied = append(s.Applied, value)
		case "":
			if err := save(file, s); err != nil {
				return s, err
			}
			most--
		}
	}
	return s, lines.Err()
}

func load(file string) (s state, err error) {
	saved, err := os.ReadFile(filepath.Clean(file))
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	err = json.Unmarshal(saved, &s)
	return s, err
}

func save(file string, s state) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.WriteFile(file+".new", encoded, 0o600); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}
