// Package passwd parses the four colon-separated files that accounts are kept in. It does no I/O.
package passwd

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// The files.
const (
	Users       = "/etc/passwd"
	Groups      = "/etc/group"
	Shadow      = "/etc/shadow"
	GroupShadow = "/etc/gshadow"
)

// The columns. Members is the same one in both files of groups.
const (
	Name = iota
	Hash
	ID
	GID
	Gecos
	Home
	Shell
	Members = 3
)

var widths = map[string]int{Users: 7, Groups: 4, Shadow: 9, GroupShadow: 4}

// Table is one of the files. Every row has all of its columns.
type Table struct {
	Rows  [][]string
	width int
}

// Parse reads text in the format of one of the files.
func Parse(file, text string) *Table {
	t := &Table{width: widths[file]}
	for line := range strings.Lines(text) {
		t.add(strings.Split(strings.TrimSuffix(line, "\n"), ":")...)
	}
	return t
}

func (t *Table) add(columns ...string) {
	t.Rows = append(t.Rows, append(columns, make([]string, max(t.width-len(columns), 0))...))
}

// Find returns the first row with a value in a column, or nil.
func (t *Table) Find(column int, value string) []string {
	if i := slices.IndexFunc(t.Rows, func(row []string) bool { return row[column] == value }); i >= 0 {
		return t.Rows[i]
	}
	return nil
}

// Ensure returns the row of a name, and adds it if there is none.
func (t *Table) Ensure(name string) []string {
	if t.Find(Name, name) == nil {
		t.add(name)
	}
	return t.Find(Name, name)
}

// Drop removes the rows of a name.
func (t *Table) Drop(name string) {
	t.Rows = slices.DeleteFunc(t.Rows, func(row []string) bool { return row[Name] == name })
}

func (t *Table) String() string {
	var b strings.Builder
	for _, row := range t.Rows {
		b.WriteString(strings.Join(row, ":") + "\n")
	}
	return b.String()
}

// MembersOf lists the users in a group's row, which may be nil.
func MembersOf(group []string) []string {
	if group == nil {
		return nil
	}
	return strings.FieldsFunc(group[Members], func(r rune) bool { return r == ',' })
}

// OwnerOf returns the ids in a user's row.
func OwnerOf(user []string) (host.Owner, error) {
	uid, err1 := ParseID(user[ID])
	gid, err2 := ParseID(user[GID])
	return host.Owner{UID: uid, GID: gid}, errors.Join(err1, err2)
}

// Identify reads a user's or a group's row, which may be nil.
func Identify(row []string) (host.Identity, error) {
	if len(row) <= Home {
		if row == nil {
			return host.Identity{}, nil
		}
		id, err := ParseID(row[ID])
		return host.Identity{Name: row[Name], ID: id}, err
	}
	owner, err := OwnerOf(row)
	return host.Identity{Name: row[Name], ID: owner.UID, GID: owner.GID, Home: row[Home]}, err
}

// ParseID reads a user's or a group's id.
func ParseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err
}
