// Plainproxy is what the relay's cost is measured against: an httputil.ReverseProxy that stores nothing.
//
//	plainproxy ADDRESS UPSTREAM
package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"time"
)

func main() {
	upstream, err := url.Parse(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
		Transport: &http.Transport{MaxIdleConnsPerHost: 1000},
	}
	server := http.Server{Addr: os.Args[1], Handler: bodyFirst(proxy), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}

// bodyFirst reads each request's body before it is passed on. Otherwise net/http closes
// that body when the answer begins, and the proxy then cuts some answers.
func bodyFirst(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := make([]byte, max(r.ContentLength, 0))
		if _, err := io.ReadFull(r.Body, body); err != nil {
			http.Error(w, "the body could not be read", http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}
