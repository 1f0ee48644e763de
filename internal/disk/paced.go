package disk

import (
	"io"
	"os"
)

// pace is how many bytes may wait for the disk.
const pace = 16 << 20

// Paced returns a writer that syncs a file as it grows. A sync cannot be interrupted, and a single one at the end of a large
// file would keep a program from stopping promptly.
func Paced(file *os.File) io.Writer { return &paced{file: file} }

type paced struct {
	file     *os.File
	unsynced int
}

func (p *paced) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	if p.unsynced += n; err == nil && p.unsynced >= pace {
		p.unsynced, err = 0, p.file.Sync()
	}
	return n, err
}
