package feed_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// lines serves those after the first ?after=N, and then 204.
func lines(contentType string, all ...string) ssetest.Script {
	return ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		after, _ := strconv.Atoi(r.FormValue("after"))
		if after == len(all) {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("Content-Type", contentType)
		io.WriteString(w, strings.Join(all[after:], ""))
	})}
}

func bySeq() *transport.Policy {
	policy := eager()
	policy.Rules = transport.Rules{Cursor: protocol.JSONCursor("seq"), Resume: protocol.ResumeQuery("after"), Expired: protocol.TerminalJSON("code", "410")}
	return policy
}

func TestJSONLinesAtEveryCut(t *testing.T) {
	want := []transport.Message{{Type: "message", Data: `{"seq":2}`, Cursor: "2"}, {Type: "message", Data: `{"seq":3}`, Cursor: "3"}}
	for name, follow := range followers {
		for cut, contentType := range map[ssetest.Cut]string{ssetest.Destroy: "application/json", ssetest.End: "application/x-ndjson"} {
			script := lines(contentType, `{"seq":1}`+"\n", `{"seq":2}`+"\r\n\n", `{"seq":3}`+"\n")
			ssetest.EveryCut(t, script, cut, func(s *ssetest.Server) (got []transport.Message, err error) {
				saved := &memory{saves: []string{"1"}}
				err = follow(get(t.Context(), s.URL), feed.Options{Client: s.Client(), Policy: bySeq(), Checkpoint: saved}, func(m transport.Message) error {
					got = append(got, m)
					return nil
				})
				assert.Equal(t, want, got, name)
				assert.Equal(t, "3", saved.last(), name)
				return got, err
			})
		}
	}
}

func TestAnEventThatSaysExpiredEndsTheFeed(t *testing.T) {
	for contentType, form := range map[string]func(string) string{
		"application/json":  func(data string) string { return data + "\n" },
		"text/event-stream": func(data string) string { return "data: " + data + "\n\n" },
	} {
		server, saved, handled := start(t, lines(contentType, form(`{"seq":1}`), form(`{"code":410,"seq":9}`))), new(memory), 0
		for range 2 {
			err := feed.Follow(get(t.Context(), server.URL), feed.Options{Policy: bySeq(), Checkpoint: saved}, func(transport.Message) error {
				handled++
				return nil
			})
			assert.ErrorIs(t, err, transport.ErrExpired)
		}
		assert.Equal(t, 1, handled)
		assert.Equal(t, []string{"1"}, saved.saves)
		assert.Len(t, server.Requests(), 2)
	}
}

func TestLinesWithNoRulesDoNotPassForAnEndedFeed(t *testing.T) {
	for contentType, want := range map[string]error{"application/x-ndjson": transport.ErrNotResumable, "application/json": transport.ErrRejected} {
		var sent atomic.Int32
		live := start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			fmt.Fprintf(w, `{"n":%d}`+"\n", sent.Add(1))
		})})
		policy := eager()
		policy.MaxRefusals = 1
		assert.ErrorIs(t, feed.Follow(get(t.Context(), live.URL), feed.Options{Policy: policy}, ignore), want)
	}
}
