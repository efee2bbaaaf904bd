package feed_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(readerVariable); url != "" {
		readUntilKilled(url)
	}
	goleak.VerifyTestMain(m)
}

var errFailed = errors.New("failed")

func start(t testing.TB, script ssetest.Script) *ssetest.Server {
	server := ssetest.NewServer(script)
	t.Cleanup(server.Close)
	return server
}

func get(ctx context.Context, url string) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	return req
}

// eager is Feed with no waits.
func eager() *transport.Policy {
	p := transport.Feed()
	p.Delay = -1
	return &p
}

func ignore(transport.Message) error { return nil }

// memory is a Checkpoint with no lock, so that the race detector sees a save beside the handler.
type memory struct {
	saves  []string
	onSave func(ctx context.Context, cursor string) error
}

func (m *memory) last() string {
	if len(m.saves) == 0 {
		return ""
	}
	return m.saves[len(m.saves)-1]
}

func (m *memory) Load(context.Context) (string, error) { return m.last(), nil }

func (m *memory) Save(ctx context.Context, cursor string) error {
	if m.onSave != nil {
		if err := m.onSave(ctx, cursor); err != nil {
			return err
		}
	}
	m.saves = append(m.saves, cursor)
	return ctx.Err()
}

// followers has both calls in the shape of Follow.
var followers = map[string]func(*http.Request, feed.Options, func(transport.Message) error) error{
	"Follow": feed.Follow,
	"FollowBatches": func(req *http.Request, o feed.Options, handle func(transport.Message) error) error {
		return feed.FollowBatches(req, o, func(b *transport.Batch) error {
			for m := range b.Messages {
				if err := handle(m); err != nil {
					return err
				}
			}
			return nil
		})
	},
}

func TestNoCursorIsSavedBeforeItsEventIsHandled(t *testing.T) {
	for name, follow := range followers {
		for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
			for _, cut := range []ssetest.Cut{ssetest.Destroy, ssetest.End} {
				ssetest.EveryCut(t, ssetest.Script{Events: ssetest.Numbered(2), LineEnd: lineEnd}, cut, func(s *ssetest.Server) (got []string, err error) {
					saved := &memory{onSave: func(_ context.Context, cursor string) error {
						assert.Contains(t, got, "event "+cursor, name)
						return nil
					}}
					err = follow(get(t.Context(), s.URL), feed.Options{Client: s.Client(), Policy: eager(), Checkpoint: saved}, func(m transport.Message) error {
						got = append(got, m.Data)
						return nil
					})
					assert.Equal(t, "2", saved.last(), name)
					return got, err
				})
			}
		}
	}
}

func TestAHandlersErrorEndsTheCallAndItsEventRepeats(t *testing.T) {
	server, saved := start(t, ssetest.Script{Events: ssetest.Numbered(4)}), new(memory)
	err := feed.Follow(get(t.Context(), server.URL), feed.Options{Checkpoint: saved}, func(m transport.Message) error {
		if m.Cursor == "3" {
			return errFailed
		}
		return nil
	})
	assert.Same(t, errFailed, err)
	assert.Equal(t, "2", saved.last())

	req := get(t.Context(), server.URL)
	req.Header["last-event-id"] = []string{"1"}
	var got []string
	require.NoError(t, feed.Follow(req, feed.Options{Policy: eager(), Checkpoint: saved}, func(m transport.Message) error {
		got = append(got, m.Data)
		return nil
	}))
	assert.Equal(t, []string{"event 3", "event 4"}, got)
	assert.Equal(t, http.Header{"last-event-id": {"1"}}, req.Header)
	assert.Equal(t, "text/event-stream", server.Requests()[0].Header.Get("Accept"))
}

func TestABatchThatFailsIsNotSaved(t *testing.T) {
	server, saved := start(t, ssetest.Script{Events: ssetest.Numbered(4)}), new(memory)
	err := feed.FollowBatches(get(t.Context(), server.URL), feed.Options{Checkpoint: saved}, func(*transport.Batch) error { return errFailed })
	assert.Same(t, errFailed, err)
	assert.Empty(t, saved.saves)
}

func TestBatchesHaveTheBytesAsTheyCame(t *testing.T) {
	script := ssetest.Script{Events: []ssetest.Event{{ID: "1", Data: "a"}, {Raw: ": beat\r\n"}, {ID: "2", Type: "t", Data: "b\nc"}}, Replay: ssetest.Inclusive}
	ssetest.EveryCut(t, script, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		var raw []byte
		err := feed.FollowBatches(get(t.Context(), s.URL), feed.Options{Client: s.Client(), Policy: &transport.Policy{Delay: -1}}, func(b *transport.Batch) error {
			raw = append(raw, b.Raw...)
			return nil
		})
		assert.Contains(t, string(raw), ": beat\r")
		events := strings.NewReplacer(": beat\r\n", "", ": beat\r", "").Replace(string(raw)) // a comment may come twice
		assert.Equal(t, "id: 1\ndata: a\n\nid: 2\nevent: t\ndata: b\ndata: c\n\n", events)
		return events, err
	})
}

func TestAPanicSavesWhatWasHandled(t *testing.T) {
	server, saved := start(t, ssetest.Script{Events: ssetest.Numbered(4)}), new(memory)
	assert.Panics(t, func() {
		feed.Follow(get(t.Context(), server.URL), feed.Options{Checkpoint: saved}, func(m transport.Message) error {
			if m.Cursor == "2" {
				panic("bug")
			}
			return nil
		})
	})
	assert.Equal(t, []string{"1"}, saved.saves)
}

func TestCancelingStopsAtOnceAndStillSaves(t *testing.T) {
	server, saved := start(t, ssetest.Script{Events: ssetest.Numbered(50)}), new(memory)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := feed.Follow(get(ctx, server.URL), feed.Options{Checkpoint: saved}, func(m transport.Message) error {
		if m.Cursor == "2" {
			cancel()
		}
		return nil
	})
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, "2", saved.last())
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// piped returns a client whose streams are written by serve, and then stay open. It works in virtual time.
func piped(serve func(r *http.Request, w *io.PipeWriter)) *http.Client {
	return &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		body, w := io.Pipe()
		context.AfterFunc(r.Context(), func() { w.CloseWithError(r.Context().Err()) })
		go serve(r, w)
		return &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body, Request: r}, nil
	})}
}

func events(from, to int) []byte {
	var text []byte
	for i := from; i <= to; i++ {
		text = fmt.Appendf(text, "id: %d\ndata: %[1]d\n\n", i)
	}
	return text
}

func TestTheLastSaveIsMadeWhenTheNetworkIsQuiet(t *testing.T) {
	for name, follow := range followers {
		for stream, want := range map[string]string{
			string(events(1, 5000)):               "5000",
			string(events(1, 2)) + "id: 3\ndata:": "2",
			string(events(1, 2)) + "id: 9\n\n":    "9",
		} {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				began := time.Now()
				saved := &memory{onSave: func(context.Context, string) error {
					assert.Less(t, time.Since(began), 5*time.Millisecond)
					cancel()
					return nil
				}}
				client := piped(func(_ *http.Request, w *io.PipeWriter) { io.WriteString(w, stream) })
				assert.ErrorIs(t, follow(get(ctx, "http://feed.test"), feed.Options{Client: client, Checkpoint: saved}, ignore), context.Canceled)
				assert.Equal(t, []string{want}, saved.saves, name)
			})
		}
	}
}

func TestTheLastSaveIsMadeBeforeAReconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		saved, attempts, policy := new(memory), 0, eager()
		policy.OnAttempt = func(context.Context, transport.Attempt) {
			attempts++
			assert.Equal(t, []string{"3"}, saved.saves)
			cancel()
		}
		client := piped(func(_ *http.Request, w *io.PipeWriter) {
			w.Write(events(1, 3))
			w.CloseWithError(io.ErrUnexpectedEOF)
		})
		assert.ErrorIs(t, feed.Follow(get(ctx, "http://feed.test"), feed.Options{Client: client, Policy: policy, Checkpoint: saved}, ignore), context.Canceled)
		assert.Equal(t, 1, attempts)
	})
}

func TestABacklogIsSavedAsItGoes(t *testing.T) {
	for handlerTime, wantSaves := range map[time.Duration]int{0: 1, 7 * time.Millisecond: 7, time.Second: 100} {
		synctest.Test(t, func(t *testing.T) {
			saved := new(memory)
			client := piped(func(_ *http.Request, w *io.PipeWriter) { w.Write(events(1, 101)) })
			err := feed.Follow(get(t.Context(), "http://feed.test"), feed.Options{Client: client, Checkpoint: saved}, func(m transport.Message) error {
				if m.Data == "101" {
					return errFailed
				}
				time.Sleep(handlerTime)
				return nil
			})
			assert.Same(t, errFailed, err)
			assert.Len(t, saved.saves, wantSaves, handlerTime)
			assert.Equal(t, "100", saved.last())
		})
	}
}

func TestASaveThatFailsEndsAQuietFeed(t *testing.T) {
	for name, follow := range followers {
		server := start(t, ssetest.Script{Events: ssetest.Numbered(2), Faults: []ssetest.Fault{{Cut: ssetest.Stall, At: 25}}})
		tries := 0
		saved := &memory{onSave: func(context.Context, string) error { tries++; return errFailed }}
		err := follow(get(t.Context(), server.URL), feed.Options{Checkpoint: saved}, ignore)
		assert.ErrorIs(t, err, errFailed, name)
		assert.EqualError(t, err, "the checkpoint cannot be saved: failed", name)
		assert.Equal(t, 1, tries, name)
	}
}

func TestASaveThatHangsDoesNotOutliveTheFeedForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		began := time.Now()
		saved := &memory{onSave: func(ctx context.Context, _ string) error { <-ctx.Done(); return errFailed }}
		client := piped(func(_ *http.Request, w *io.PipeWriter) { w.Write(events(1, 2)) })
		err := feed.Follow(get(ctx, "http://feed.test"), feed.Options{Client: client, Checkpoint: saved}, func(transport.Message) error {
			cancel()
			return nil
		})
		assert.ErrorIs(t, err, errFailed)
		assert.Equal(t, 5*time.Second, time.Since(began))
	})
}

type unreadable struct{ memory }

func (unreadable) Load(context.Context) (string, error) { return "", errFailed }

func TestNothingIsSentWhereTheCheckpointCannotServe(t *testing.T) {
	server := start(t, ssetest.Script{Events: ssetest.Numbered(1)})
	assert.ErrorIs(t, feed.Follow(get(t.Context(), server.URL), feed.Options{Checkpoint: new(unreadable)}, ignore), errFailed)
	post, _ := http.NewRequest(http.MethodPost, server.URL, strings.NewReader("work"))
	assert.ErrorContains(t, feed.Follow(post, feed.Options{Checkpoint: new(memory)}, ignore), "send the POST again")
	assert.Empty(t, server.Requests())

	policy := eager()
	policy.Rules.Resend = true
	post, _ = http.NewRequest(http.MethodPost, server.URL, strings.NewReader("query"))
	assert.NoError(t, feed.Follow(post, feed.Options{Policy: policy, Checkpoint: new(memory)}, ignore))
}

func TestTheWaysInWhichAFeedEnds(t *testing.T) {
	for status, want := range map[int]error{204: nil, 410: transport.ErrExpired, 403: transport.ErrRejected} {
		server := start(t, ssetest.Script{Plan: func(int, *http.Request) ssetest.Fault { return ssetest.Fault{Status: status} }})
		policy, saved := eager(), &memory{saves: []string{"7"}}
		policy.MaxRefusals = 1
		assert.ErrorIs(t, feed.Follow(get(t.Context(), server.URL), feed.Options{Policy: policy, Checkpoint: saved}, ignore), want)
		assert.Equal(t, []string{"7"}, saved.saves)
	}
}

func TestAnErrorHoldsNoQuery(t *testing.T) {
	client := &http.Client{Transport: roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, errFailed })}
	err := feed.Follow(get(t.Context(), "http://feed.test/?key=secret"), feed.Options{Client: client, Policy: &transport.Policy{}}, ignore)
	assert.ErrorIs(t, err, errFailed)
	assert.NotContains(t, err.Error(), "secret")
}

func TestTheClientsTimeoutBoundsOnlyTheWaitForHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		slowFeed := piped(func(_ *http.Request, w *io.PipeWriter) {
			time.Sleep(time.Minute)
			w.Write(events(1, 1))
		})
		client := &http.Client{Timeout: time.Second, Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if requests.Add(1) <= 2 {
				<-r.Context().Done()
				return nil, r.Context().Err()
			}
			return slowFeed.Transport.RoundTrip(r)
		})}
		stop := func(transport.Message) error { return errFailed }

		began := time.Now()
		err := feed.Follow(get(t.Context(), "http://feed.test"), feed.Options{Client: client, Policy: &transport.Policy{}}, stop)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))

		assert.Same(t, errFailed, feed.Follow(get(t.Context(), "http://feed.test"), feed.Options{Client: client}, stop))
		assert.EqualValues(t, 3, requests.Load())
		assert.Less(t, time.Since(began), 70*time.Second)
		assert.Equal(t, time.Second, client.Timeout)
	})
}

func TestAClientThatIsWrappedAlready(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Minute} {
		server := start(t, ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}, {Status: 404}}})
		client, saved := transport.Wrap(&http.Client{Timeout: timeout}, transport.Policy{}), new(memory)
		var got []string
		require.NoError(t, feed.Follow(get(t.Context(), server.URL), feed.Options{Client: client, Policy: eager(), Checkpoint: saved}, func(m transport.Message) error {
			got = append(got, m.Cursor)
			return nil
		}))
		assert.Equal(t, []string{"1", "2", "3"}, got)
		assert.Equal(t, "3", saved.last())
	}
}

const readerVariable = "FEED_TEST_READ"

// readUntilKilled is the program that TestAKilledReaderSkipsNothing kills.
func readUntilKilled(url string) {
	err := feed.Follow(get(context.Background(), url), feed.Options{Policy: eager(), Checkpoint: feed.File("cursor")}, func(m transport.Message) error {
		time.Sleep(200 * time.Microsecond) // its work
		_, err := fmt.Println(m.Data)
		return err
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func TestASlowCheckpointIsNotSavedInEachShortPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saved := &memory{onSave: func(context.Context, string) error { time.Sleep(20 * time.Millisecond); return nil }}
		handled := make(chan struct{})
		client := piped(func(_ *http.Request, w *io.PipeWriter) {
			w.Write(events(1, 1))
			time.Sleep(30 * time.Millisecond)
			for i := 2; i <= 10; i++ {
				w.Write(events(i, i))
				<-handled
				time.Sleep(5 * time.Millisecond)
			}
			w.Close()
		})
		once := &transport.Policy{Rules: transport.Rules{Close: transport.CloseEnd}}
		require.NoError(t, feed.Follow(get(t.Context(), "http://feed.test"), feed.Options{Client: client, Policy: once, Checkpoint: saved}, func(m transport.Message) error {
			if m.Cursor != "1" {
				handled <- struct{}{}
			}
			return nil
		}))
		assert.Equal(t, []string{"1", "10"}, saved.saves)
	})
}
