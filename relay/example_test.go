package relay_test

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func ExampleNew() {
	generate := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("the handler runs")
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: Hello\n\ndata: world\n\ndata: [DONE]\n\n")
	})
	server := ssetest.NewServer(ssetest.Script{
		Handler: relay.New(generate, relay.Options{}),
		Faults:  []ssetest.Fault{{Cut: ssetest.Destroy, At: 80}},
	})
	defer server.Close()

	resp, err := transport.Wrap(server.Client(), transport.Policy{}).Post(server.URL, "text/plain", strings.NewReader("prompt"))
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			fmt.Println(data)
		}
	}
	fmt.Println(len(server.Requests()), "requests, error:", lines.Err())
	// Output:
	// the handler runs
	// Hello
	// world
	// [DONE]
	// 2 requests, error: <nil>
}
