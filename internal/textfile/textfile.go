// Package textfile reads the small files that people type: headers, a body, a checkpoint.
package textfile

import (
	"bytes"
	"errors"
)

// ErrUTF16 is for a file as Notepad's "Unicode" or Windows PowerShell's ">" saves it.
var ErrUTF16 = errors.New("it is saved as UTF-16; save it as UTF-8")

// Text returns a file's content less what an editor adds: a BOM, and the last line ends.
func Text(content []byte) ([]byte, error) {
	if bytes.HasPrefix(content, []byte("\xff\xfe")) || bytes.HasPrefix(content, []byte("\xfe\xff")) {
		return nil, ErrUTF16
	}
	return bytes.TrimRight(bytes.TrimPrefix(content, []byte("\uFEFF")), "\r\n"), nil
}
