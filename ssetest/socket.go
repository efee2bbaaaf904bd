package ssetest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// socketListener does TLS itself, so that a socket sees the frames of HTTP/2 in the clear.
type socketListener struct {
	net.Listener
	tls *tls.Config
}

func (l socketListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: raw, raw: raw}
	if l.tls != nil {
		s.Conn = tls.Server(raw, l.tls)
	}
	return s, nil
}

type socket struct {
	net.Conn
	raw net.Conn
	// doomed destroys the socket in place of the next HTTP/2 stream reset.
	doomed atomic.Bool
}

// resetFrame starts an RST_STREAM frame: length 4, type 3, no flags.
var resetFrame = []byte{0, 0, 4, 3, 0}

func (s *socket) Write(p []byte) (int, error) {
	if s.doomed.Load() {
		if at := bytes.Index(p, resetFrame); at >= 0 {
			n, _ := s.Conn.Write(p[:at])
			s.destroy(false)
			return n, errCut
		}
	}
	return s.Conn.Write(p)
}

func (s *socket) destroy(reset bool) {
	if tcp, ok := s.raw.(*net.TCPConn); ok {
		if reset {
			_ = tcp.SetLinger(0)
		} else {
			// Closing with input unread would send a reset, which can overtake the last bytes.
			_ = tcp.CloseWrite()
		}
	}
	_ = s.raw.Close()
}

type tlsIdentity struct {
	certificate tls.Certificate
	roots       *x509.CertPool
}

// identity is a self-signed certificate for 127.0.0.1, made once.
var identity = sync.OnceValue(func() tlsIdentity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		NotAfter:    time.Now().AddDate(100, 0, 0),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))
	return tlsIdentity{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, roots}
})

func must[T any](v T, err error) T {
	if err != nil {
		panic("ssetest: " + err.Error())
	}
	return v
}
