package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/linux"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// stampEvery is how often the daemon looks for a sign that its findings are out of date.
	stampEvery = 2 * time.Second
	// recheckEvery is for what leaves no such sign, such as a file that sshd includes from an unusual place.
	recheckEvery = time.Hour
	// firstCheckWithin is short, because the first hello waits for it. A check that takes longer is made again.
	firstCheckWithin = 3 * time.Second
	checkWithin      = 30 * time.Second
	// A machine that keeps changing is checked checkBurst times at once, and after those once in each checkSpacing.
	checkBurst   = 10
	checkSpacing = time.Minute
)

// errHostChanged has the daemon open its host anew, as it would after a restart.
var errHostChanged = errors.New("the machine's package manager, boot loader or OS has changed")

// checker keeps the capabilities that a hello tells of up to date.
type checker struct {
	machine host.Host
	secrets *blank.Secrets
	latest  atomic.Pointer[pb.Capabilities]
	// stamp and when are those of the latest check that came to its end.
	stamp string
	when  time.Time
}

func newChecker(ctx context.Context, machine host.Host, secrets *blank.Secrets, sandbox bool) *checker {
	c, can := &checker{machine: machine, secrets: secrets}, capabilities(machine)
	can.Sandbox = sandbox
	c.latest.Store(can)
	if !sandbox {
		c.check(ctx, linux.Stamp(), firstCheckWithin)
	}
	return c
}

// check says whether the capabilities have changed.
func (c *checker) check(ctx context.Context, stamp string, within time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	can := checked(ctx, c.machine, c.secrets)
	if !can.GetChecked() {
		return false
	}
	c.stamp, c.when = stamp, time.Now()
	return !proto.Equal(can, c.latest.Swap(can))
}

// follow calls greet when the server should have a new hello. It returns when ctx ends, or with errHostChanged. It does neither
// while the node holds a slot.
func (c *checker) follow(ctx context.Context, j *journal.Journal, stateDir string, greet func()) error {
	limit, previous := rate.NewLimiter(rate.Every(checkSpacing), checkBurst), c.stamp
	for backoff.Sleep(ctx, stampEvery) {
		if s, _ := j.Read(); s.Attempt.Phase > phase.Fetched || len(s.Outbox) > 0 {
			continue
		}
		stamp := linux.Stamp()
		settled := stamp == previous // Otherwise a package manager may be in the middle of its work.
		previous = stamp
		if !settled || stamp == c.stamp && time.Since(c.when) < recheckEvery || !limit.Allow() {
			continue
		}
		if !sameParts(linux.Look(stateDir), c.machine) {
			return errHostChanged
		}
		if c.check(ctx, stamp, checkWithin) {
			greet()
		}
	}
	return nil
}

// sameParts compares what is settled when a host is opened.
func sameParts(a, b host.Host) bool {
	lacks := func(h host.Host) string { return fmt.Sprint(h.NoPackages, h.Unmanageable) }
	return proto.Equal(capabilities(a), capabilities(b)) && lacks(a) == lacks(b)
}
