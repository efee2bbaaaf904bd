package pgstore

import (
	"encoding/binary"
	"errors"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

var errDamaged = errors.New("a chunk of the stream in PostgreSQL is damaged")

func sizeOf(entries []driver.Entry) (size int) {
	for _, entry := range entries {
		size += len(entry.Data)
	}
	return size
}

// encodeChunk returns the column entries of stitch_chunks.
func encodeChunk(entries []driver.Entry) []byte {
	chunk := make([]byte, 0, sizeOf(entries)+2*binary.MaxVarintLen32*len(entries))
	for _, entry := range entries {
		chunk = binary.AppendVarint(chunk, entry.End)
		chunk = binary.AppendVarint(chunk, int64(len(entry.Data)))
		chunk = append(chunk, entry.Data...)
	}
	return chunk
}

// decodePage returns the entries that end past after, as far as they fit in a page
// of maxBytes. If the first does not, it returns that one's size.
func decodePage(chunks [][]byte, after int64, maxBytes int) (page []driver.Entry, oversize int, err error) {
	for _, chunk := range chunks {
		for len(chunk) > 0 {
			var entry driver.Entry
			entry, chunk, err = cutEntry(chunk)
			switch {
			case err != nil:
				return nil, 0, err
			case entry.End <= after:
			case len(entry.Data) > maxBytes && len(page) == 0:
				return nil, len(entry.Data), nil
			case len(entry.Data) > maxBytes || len(page) == store.PageEvents:
				return page, 0, nil
			default:
				page = append(page, entry)
				maxBytes -= len(entry.Data)
			}
		}
	}
	return page, 0, nil
}

func cutEntry(chunk []byte) (entry driver.Entry, rest []byte, err error) {
	end, n := binary.Varint(chunk)
	if n <= 0 {
		return entry, nil, errDamaged
	}
	length, m := binary.Varint(chunk[n:])
	if m <= 0 || length < 0 || length > int64(len(chunk)-n-m) {
		return entry, nil, errDamaged
	}
	rest = chunk[n+m:]
	return driver.Entry{End: end, Data: rest[:length:length]}, rest[length:], nil
}
