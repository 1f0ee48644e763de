package node

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const contactFile = "contact"

// contact tells `status` that the daemon runs, by a lock on a file, and why it has no session, by that file's text.
// It is not the daemon's own lock, because a look at that one could keep a daemon from starting.
type contact struct {
	file *os.File
	said string
}

func announce(dir string) (*contact, error) {
	file, err := os.OpenFile(filepath.Join(dir, contactFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	c := &contact{file: file}
	c.say("not connected yet")
	return c, unix.Flock(int(file.Fd()), unix.LOCK_EX)
}

func (c *contact) close() {
	_ = unix.Flock(int(c.file.Fd()), unix.LOCK_UN) // A child between fork and exec shares the descriptor.
	_ = c.file.Close()
}

func (c *contact) say(text string) {
	if text != c.said {
		c.said = text
		_, _ = c.file.WriteAt([]byte(text+"\n"), 0) // It is only for people, and only its first line counts.
	}
}

type opener = func(context.Context, *pb.Hello) (*client.Session, error)

// noting notes what comes of each try to open a session. One follows at once when a session ends.
func (c *contact) noting(open opener) opener {
	return func(ctx context.Context, hello *pb.Hello) (*client.Session, error) {
		if c.said == "" {
			c.say("connecting again")
		}
		session, err := open(ctx, hello)
		if err != nil {
			c.say("not connected: " + strings.ReplaceAll(err.Error(), "\n", " "))
		} else {
			c.say("")
		}
		return session, err
	}
}

func readContact(dir string) (running bool, trouble string) {
	file, err := os.Open(filepath.Join(dir, contactFile))
	if err != nil {
		return false, ""
	}
	defer func() { _ = file.Close() }()
	if !errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return false, ""
	}
	text, _ := io.ReadAll(file)
	trouble, _, _ = strings.Cut(string(text), "\n")
	return true, trouble
}
