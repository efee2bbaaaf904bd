package main

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/stitch/stitch/internal/sse"
)

// A format appends what is to be printed of a block. id is the id in force.
type format func(dst []byte, b *sse.Block, id string) ([]byte, error)

func formatRaw(dst []byte, b *sse.Block, _ string) ([]byte, error) { return append(dst, b.Raw...), nil }

func formatData(dst []byte, b *sse.Block, _ string) ([]byte, error) {
	if !b.IsEvent() {
		return dst, nil
	}
	return append(b.AppendData(dst), '\n'), nil
}

func formatJSON(dst []byte, b *sse.Block, id string) ([]byte, error) {
	if !b.IsEvent() {
		return dst, nil
	}
	out := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(struct {
		ID    string `json:"id"`
		Event string `json:"event"`
		Data  string `json:"data"`
	}{id, cmp.Or(string(b.Type), "message"), string(b.JoinedData())})
	return out.Bytes(), err
}
