package relay

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stitch/stitch/internal/wire"
)

// maxLabelSize bounds a key or a name.
const maxLabelSize = 256

// chosenID returns the id that r's client has chosen for its stream, or "".
func chosenID(r *http.Request) (string, error) {
	ids := r.Header.Values(wire.StreamHeader)
	switch {
	case len(ids) == 0:
		return "", nil
	case len(ids) > 1 || !wire.IsStreamID(ids[0]):
		return "", badRequest.because(wire.StreamHeader + " must be one id of 32 hex digits, in lower case")
	}
	return ids[0], nil
}

func checkKey(key string) error {
	if len(key) > maxLabelSize {
		return badRequest.because(fmt.Sprintf("the key is longer than %d bytes", maxLabelSize))
	}
	return nil
}

func checkName(name string) error {
	switch {
	case len(name) > maxLabelSize:
		return badRequest.because(fmt.Sprintf("the name is longer than %d bytes", maxLabelSize))
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return badRequest.because("the name must be UTF-8 text with no control characters")
	}
	return nil
}

// nobody is the digest of no owner.
var nobody = digest(nil)

func ownerDigest(owner string) string {
	if owner == "" {
		return nobody
	}
	return digest([]byte(owner))
}

// labelDigest stands for one owner's key or name. It is "" if either is: two
// users with no owner may well choose the same.
func labelDigest(owner, label string) string {
	if owner == "" || label == "" {
		return ""
	}
	return digest([]byte(owner), []byte(label))
}

// nameDigest is "" for a name that could never be given.
func nameDigest(owner, name string) string {
	if checkName(name) != nil {
		return ""
	}
	return labelDigest(owner, name)
}

// requestDigest stands for what a request asks, so that a repeat of it can be known.
func requestDigest(r *http.Request, body [][]byte) string {
	sum := sha256.New()
	addPart(sum, []byte(r.Method))
	addPart(sum, []byte(r.URL.RequestURI()))
	addPart(sum, body...)
	return hex.EncodeToString(sum.Sum(nil))
}

// digest stands for its parts in the store, which is to hold no credential.
func digest(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		addPart(sum, part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// addPart puts the part's length first, so that no two lists of parts look alike.
func addPart(sum hash.Hash, pieces ...[]byte) {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	sum.Write(append(strconv.AppendInt(nil, int64(size), 10), ':'))
	for _, piece := range pieces {
		sum.Write(piece)
	}
}
