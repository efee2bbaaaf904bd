package defaults

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/release"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/pgstore"
	"github.com/stitch/stitch/relay/redisstore"
)

// threeWords is the chat guide's first handler, with a model that may die after three words.
func threeWords(whole bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for n := 1; n <= 3; n++ {
			fmt.Fprintf(w, `data: {"choices":[{"delta":{"content":"%d "}}]}`+"\n\n", n)
		}
		if whole {
			fmt.Fprint(w, "data: [DONE]\n\n")
		}
	}
}

func TestTheRelayReportsACutAnswerToAnUnchangedSDK(t *testing.T) {
	ask := func(handler http.Handler) (text string, err error) {
		mux := http.NewServeMux()
		mux.Handle("/v1/chat/completions", handler)
		server := httptest.NewServer(mux)
		defer server.Close()
		client := openai.NewClient(option.WithBaseURL(server.URL+"/v1"), option.WithAPIKey("unused"))
		stream := client.Chat.Completions.NewStreaming(t.Context(), openai.ChatCompletionNewParams{Model: "any"})
		defer stream.Close()
		for stream.Next() {
			text += stream.Current().Choices[0].Delta.Content
		}
		return text, stream.Err()
	}
	_, err := ask(threeWords(false))
	require.NoError(t, err, "by itself the SDK takes the cut for the end")

	for _, whole := range []bool{true, false} {
		text, err := ask(relay.New(threeWords(whole), relay.Options{}))
		assert.Equal(t, "1 2 3 ", text)
		assert.Equal(t, whole, err == nil, err)
	}
}

func TestWhatTheReleaseStoredStillOpens(t *testing.T) {
	released := release.Released(t)
	upstream := httptest.NewServer(threeWords(true))
	defer upstream.Close()
	redis, postgres := dbtest.StartRedis(t), dbtest.StartPostgres(t)
	inRedis := redisstore.New(redis.Client(t), redisstore.Options{})
	defer inRedis.Close()
	inPostgres := pgstore.New(dbtest.PostgresPool(t, postgres.URL()), pgstore.Options{})
	defer inPostgres.Close()

	type answer struct {
		status              int
		location, run, body string
	}
	send := func(method, url, credential string) answer {
		req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", credential)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return answer{resp.StatusCode, resp.Header.Get("Content-Location"), resp.Header.Get("Stitch-Run"), string(body)}
	}
	for streams, flags := range map[relay.Store][]string{inRedis: {"--redis", "redis://" + redis.Addr}, inPostgres: {"--postgres", postgres.URL()}} {
		addr := program.FreeAddr(t)
		program.Serve(t, addr, released.Relay(addr, upstream.URL, flags...))
		owned, ownerless := send("POST", "http://"+addr, "Bearer ann"), send("POST", "http://"+addr, "")
		require.Contains(t, owned.body, "[DONE]")

		for _, o := range []relay.Options{{Store: streams}, {Store: streams, Owner: relay.Credentials{}.Owner}} {
			now := httptest.NewServer(relay.New(http.NotFoundHandler(), o))
			defer now.Close()
			opens := func(stored answer, credential string) {
				got := send("GET", now.URL+stored.location, credential)
				assert.Equal(t, stored.body, got.body, flags[0])
				assert.Equal(t, stored.run, got.run, flags[0])
				assert.Equal(t, stored.body, send("GET", now.URL+got.location, credential).body, flags[0])
			}
			opens(owned, "Bearer ann")
			opens(ownerless, "Bearer ann")
			opens(ownerless, "")
			for _, other := range []string{"Bearer bob", ""} {
				assert.Equal(t, http.StatusGone, send("GET", now.URL+owned.location, other).status, flags[0])
			}
		}
	}
}
