// Package ssetest provides a real event stream server, on loopback, that drops
// its connections where you say. Use it to test any SSE client.
//
//	server := ssetest.NewServer(ssetest.Script{
//		Events: ssetest.Numbered(3),
//		Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}},
//	})
//	defer server.Close()
//
// A [Script] says what the server sends. Each request gets the next [Fault]: a
// [Cut] at some byte of the body, or a status in place of the stream. Once the
// faults are used up, requests are served whole. [Server.Requests] shows what the
// client asked for. [EveryCut] runs a client with the stream cut at every byte in
// turn, and compares each result with the uncut one; [EveryCutWholeOrError] also
// accepts an error.
//
// The server honours Last-Event-ID, and answers 204 to a cursor at the last event.
// Test with [End] as well as [Destroy]: a proxy often turns a broken connection
// into a clean end, which is the harder case for a client.
package ssetest
