package bundle

import (
	"bytes"
	"compress/flate"
	"io"
)

// file is one file of the archive. tar needs its size before its contents, so it waits in memory. It is compressed as it is
// written, which takes the lists of a large fleet from 60 MB to a few, and needs no temporary folder.
type file struct {
	name       string
	size       int64
	compressed bytes.Buffer
	compressor *flate.Writer
}

func newFile(name string) *file {
	f := &file{name: name}
	f.compressor, _ = flate.NewWriter(&f.compressed, flate.BestSpeed) // Only an unknown level fails.
	return f
}

func fileOf(name string, data []byte) *file {
	f := newFile(name)
	_, _ = f.Write(data) // A write to memory does not fail.
	return f
}

func (f *file) Write(data []byte) (int, error) {
	f.size += int64(len(data))
	return f.compressor.Write(data)
}

// copyTo ends the file, and writes its contents.
func (f *file) copyTo(w io.Writer) error {
	if err := f.compressor.Close(); err != nil {
		return err
	}
	_, err := io.Copy(w, flate.NewReader(&f.compressed))
	return err
}
