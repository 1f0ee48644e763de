package show

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"
)

// alignedRows is how many rows of a long table wait, so that their columns line up. That covers all nodes of the largest fleet,
// and a whole audit trail.
const alignedRows = 25_000

// LongTable prints a table whose rows come in parts. After the first alignedRows it prints each part as it comes, and a column
// widens if a later row needs that.
type LongTable struct {
	w       io.Writer
	columns Columns
	waiting Table
	rows    int
}

// NewLongTable returns a table with no rows.
func NewLongTable(w io.Writer) *LongTable { return &LongTable{w: w} }

// Add adds the rows of one part.
func (l *LongTable) Add(part Table) {
	l.waiting.Header = part.Header
	l.waiting.Rows = append(l.waiting.Rows, part.Rows...)
	if l.rows += len(part.Rows); l.rows > alignedRows {
		l.Flush()
	}
}

// Flush prints the rows that wait.
func (l *LongTable) Flush() {
	l.columns.Write(l.w, l.waiting)
	l.waiting.Rows = nil
}

// itemsPerWrite bounds the text that a List holds at once.
const itemsPerWrite = 100

// List prints a document that has one list, whose items come in parts. The text is what JSON or YAML makes of the whole
// document.
type List[T proto.Message] struct {
	w   io.Writer
	key string
	// convert spells a document. It puts head before the items, separator between them, and tail after them.
	convert               func(document []byte) ([]byte, error)
	head, separator, tail string
	started               bool
}

// JSONList returns a List that prints JSON, with the items under a key.
func JSONList[T proto.Message](w io.Writer, key string) *List[T] {
	return &List[T]{w: w, key: key, convert: JSON, head: fmt.Sprintf("{\n  %q: [\n", key), separator: ",\n", tail: "\n  ]\n}\n"}
}

// YAMLList returns a List that prints YAML, with the items under a key.
func YAMLList[T proto.Message](w io.Writer, key string) *List[T] {
	return &List[T]{w: w, key: key, convert: YAML, head: key + ":\n"}
}

// Add prints items.
func (l *List[T]) Add(items []T) error {
	for some := range slices.Chunk(items, itemsPerWrite) {
		text, err := l.document(some)
		if err != nil {
			return err
		}
		if text = bytes.TrimSuffix(text, []byte(l.tail)); l.started {
			text = append([]byte(l.separator), bytes.TrimPrefix(text, []byte(l.head))...)
		}
		l.started = true
		if _, err := l.w.Write(text); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the document.
func (l *List[T]) Close() error {
	if l.started {
		_, err := io.WriteString(l.w, l.tail)
		return err
	}
	empty, err := l.document(nil)
	if err == nil {
		_, err = l.w.Write(empty)
	}
	return err
}

// document spells a whole document with these items.
func (l *List[T]) document(items []T) ([]byte, error) {
	marshalled := make([][]byte, len(items))
	for i, item := range items {
		var err error
		if marshalled[i], err = Marshal(item); err != nil {
			return nil, err
		}
	}
	return l.convert(fmt.Appendf(nil, "{%q:[%s]}", l.key, bytes.Join(marshalled, []byte(","))))
}
