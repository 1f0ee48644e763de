package store

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-fleet/lockstep/internal/wire"
)

// A backup is a line of magic, a line of JSON, frames, and the SHA-256 of all that. A frame is four bytes of length and then
// sealed keys and values; the last has none. Each is sealed under the header and its own number, so that none can be
// changed, moved or left out. The sum needs no key, and so tells a damaged file from a wrong key.
const (
	backupMagic = wire.BackupMagic
	// backupContainer is the version of that layout.
	backupContainer = 1
	// A frame ends with the value that takes it past frameBytes, and etcd holds no value near maxFrame.
	frameBytes, maxFrame = 512 << 10, 16 << 20
)

type backupHeader struct {
	Container int `json:"container"`
	// Format and KeyCheck are as in the store's mark.
	Format   int       `json:"format"`
	KeyCheck string    `json:"keyCheck"`
	Time     time.Time `json:"time"`
	Label    string    `json:"label"`
}

// errDamaged is all that can be known of a file whose sum or seals do not hold.
var errDamaged = errors.New("is cut short or damaged; copy it again, or use another backup")

func frameLabel(header []byte, number int) []byte {
	return fmt.Appendf(nil, "backup frame %d of %s", number, header)
}

type backupWriter struct {
	w      io.Writer
	sum    hash.Hash
	sealer *sealer
	header []byte
	frame  []byte
	number int
}

func newBackupWriter(w io.Writer, sealer *sealer, header backupHeader) (*backupWriter, error) {
	line, err := json.Marshal(header)
	if err != nil {
		return nil, err
	}
	b := &backupWriter{sum: sha256.New(), sealer: sealer, header: append(line, '\n')}
	b.w = io.MultiWriter(w, b.sum)
	_, err = b.w.Write(append([]byte(backupMagic), b.header...))
	return b, err
}

func (b *backupWriter) add(key, value []byte) error {
	if b.frame = protowire.AppendBytes(protowire.AppendBytes(b.frame, key), value); len(b.frame) < frameBytes {
		return nil
	}
	return b.flush()
}

func (b *backupWriter) flush() error {
	length := binary.BigEndian.AppendUint32(nil, uint32(len(b.frame)+b.sealer.aead.Overhead()))
	_, err := b.w.Write(b.sealer.aead.Seal(length, nil, b.frame, frameLabel(b.header, b.number)))
	b.frame, b.number = b.frame[:0], b.number+1
	return err
}

func (b *backupWriter) finish() (err error) {
	if len(b.frame) > 0 {
		err = b.flush()
	}
	if err == nil {
		err = b.flush()
	}
	if err == nil {
		_, err = b.w.Write(b.sum.Sum(nil))
	}
	return err
}

// backupReader reads a backup from its start.
type backupReader struct {
	r      *bufio.Reader
	line   []byte
	header backupHeader
}

func newBackupReader(r io.Reader) (*backupReader, error) {
	b := &backupReader{r: bufio.NewReader(r)}
	magic := make([]byte, len(backupMagic))
	if n, _ := io.ReadFull(b.r, magic); string(magic[:n]) != backupMagic[:n] {
		return nil, errors.New("is not a backup as `lockstep backup` writes one; if it was compressed or encrypted since, undo that first")
	}
	line, err := b.r.ReadSlice('\n')
	if err != nil || json.Unmarshal(line, &b.header) != nil {
		return nil, errDamaged
	}
	b.line = bytes.Clone(line)
	return b, nil
}

// each visits every key and value, in order.
func (b *backupReader) each(sealer *sealer, visit func(key, value []byte) error) error {
	for number := 0; ; number++ {
		var size uint32
		if binary.Read(b.r, binary.BigEndian, &size) != nil || size > maxFrame {
			return errDamaged
		}
		frame := make([]byte, size)
		_, err := io.ReadFull(b.r, frame)
		if err == nil {
			frame, err = sealer.aead.Open(nil, nil, frame, frameLabel(b.line, number))
		}
		if err != nil {
			return errDamaged
		}
		if len(frame) == 0 {
			return nil
		}
		for len(frame) > 0 {
			key, n := protowire.ConsumeBytes(frame)
			value, m := protowire.ConsumeBytes(frame[max(n, 0):])
			if n < 0 || m < 0 {
				return errDamaged
			}
			if err := visit(key, value); err != nil {
				return err
			}
			frame = frame[n+m:]
		}
	}
}

// checkSum returns the sum at the end of a file, if it holds.
func checkSum(file *io.SectionReader) ([]byte, error) {
	sum, stored := sha256.New(), make([]byte, sha256.Size)
	body := file.Size() - sha256.Size
	if body < 0 {
		return nil, errDamaged
	}
	_, err := io.Copy(sum, io.NewSectionReader(file, 0, body))
	if err == nil {
		_, err = file.ReadAt(stored, body)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if !bytes.Equal(sum.Sum(nil), stored) {
		return nil, errDamaged
	}
	return stored, nil
}
