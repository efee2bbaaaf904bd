package frame

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/sse"
)

// split feeds input in pieces, and returns each record's type and data.
func split(format Format, input []byte, piece uint8) (records []string, err error) {
	framer := New(format, 0)
	for p := range slices.Chunk(input, int(piece)+1) {
		err := framer.Feed(p, func(b *sse.Block) error {
			if b.IsEvent() {
				records = append(records, string(b.Type)+string(b.Data))
			}
			return nil
		})
		if err != nil {
			return records, err
		}
	}
	return records, nil
}

// FuzzLines checks that however JSON objects arrive, each is found once, the last without its LF.
func FuzzLines(f *testing.F) {
	f.Add([]byte(`{"a":"}\"}\\"}`+"\r\n\n"+` {"b":{"c":{}}}`), uint8(0))
	f.Add([]byte("{}{}\n[}"), uint8(3))
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		got, err := split(Objects, input, piece)
		require.NoError(t, err)
		var want []string
		for line := range strings.Lines(string(input)) {
			line = strings.TrimLeft(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), " \t\r")
			if line == "" {
				continue
			}
			if line[0] != '{' || line[len(line)-1] != '}' || !json.Valid([]byte(line)) {
				return
			}
			want = append(want, line)
		}
		require.Equal(t, want, got)
	})
}

func awsFrame(headers, payload []byte) []byte {
	out := binary.BigEndian.AppendUint32(nil, uint32(16+len(headers)+len(payload)))
	out = binary.BigEndian.AppendUint32(out, uint32(len(headers)))
	out = binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
	return slices.Concat(out, headers, payload, []byte("CRC."))
}

// FuzzFrames puts its input in a frame's headers, where no checksum stops it, and behind the frame.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x01a\x07\xff"), []byte("payload"), uint8(0))
	f.Add([]byte("\x01a\x09"), awsFrame(nil, nil), uint8(20))
	f.Fuzz(func(t *testing.T, headers, payload []byte, piece uint8) {
		input := append(awsFrame(headers, payload), payload...)
		got, _ := split(Frames, input, piece)
		require.True(t, strings.HasSuffix(got[0], string(payload)))
		byByte, _ := split(Frames, input, 0)
		require.Equal(t, byByte, got[:len(byByte)]) // it may stop sooner, at a checksum
	})
}

func TestAFramesTypeMayFollowHeadersOfAnyKind(t *testing.T) {
	var headers []byte
	for kind, value := range []string{"", "", "1", "12", "1234", "12345678", "\x00\x02ab", "\x00\x00", "12345678", "0123456789abcdef"} {
		headers = append(append(headers, 1, 'h', byte(kind)), value...)
	}
	headers = append(headers, "\x0d:message-type\x07\x00\x05event\x0b:event-type\x07\x00\x05chunk"...)
	got, err := split(Frames, slices.Concat(awsFrame(headers, []byte("{}")), bytes.Repeat([]byte("<html>"), 2)), 255)
	require.Equal(t, []string{"chunk{}"}, got)
	require.Error(t, err)
}
