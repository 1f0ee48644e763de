// Package link keeps the daemon connected, and delivers the journal's acknowledgements and report.
// It decides nothing about an update: all that it learns goes into the journal or the latest assignment.
package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// repeatWarning is how often the same trouble is logged.
const repeatWarning = time.Minute

// ErrOffline means that something failed for want of a server, and through no fault of the machine.
var ErrOffline = errors.New("not connected")

// Link is the daemon's end of the stream.
type Link struct {
	// Facts reads the machine's facts. It is set before Run, or stays nil.
	Facts func(context.Context) map[string]string

	journal *journal.Journal
	open    func(context.Context, *pb.Hello) (*client.Session, error)
	log     *slog.Logger

	// old is the session that Redial ended. It stays open, unused, until the next has taken over, so that the node
	// does not show as offline in between.
	old *client.Session
	// heartbeat is that of the last session.
	heartbeat time.Duration
	// toldFacts are the facts as the server has them.
	toldFacts  map[string]string
	factsLimit *rate.Limiter

	mu      sync.Mutex
	session *client.Session // nil while there is none
	hangUp  context.CancelFunc
	changed chan struct{}
}

// New returns a link. Open completes a hello that has what the journal knows, and opens a session with it.
func New(j *journal.Journal, open func(context.Context, *pb.Hello) (*client.Session, error), log *slog.Logger) *Link {
	return &Link{
		journal: j, open: open, log: log, hangUp: func() {}, changed: make(chan struct{}),
		factsLimit: rate.NewLimiter(rate.Every(factsSpacing), factsBurst),
	}
}

// Backoff is the growing, jittered wait between tries to reach a server.
type Backoff struct {
	waits      backoff.Backoff
	turnedAway bool
	said       string
	saidAt     time.Time
}

// Wait logs why a try failed, unless it just did, and waits. It says whether ctx is still live.
func (b *Backoff) Wait(ctx context.Context, log *slog.Logger, why error) bool {
	if ctx.Err() == nil && (why.Error() != b.said || time.Since(b.saidAt) > repeatWarning) {
		b.said, b.saidAt = why.Error(), time.Now()
		log.Warn("not connected; trying again", "error", why)
	}
	return backoff.Sleep(ctx, b.waits.Next())
}

// Run connects again and again until ctx ends.
func (l *Link) Run(ctx context.Context) {
	var retry Backoff
	defer l.closeOld()
	for alone := false; ctx.Err() == nil; {
		call, hangUp := context.WithCancel(ctx)
		l.mu.Lock()
		l.hangUp = hangUp
		l.mu.Unlock()
		opened, err := l.converse(call, alone)
		redial, turnedAway := call.Err() != nil, status.Code(err) == codes.Aborted
		alone = redial || turnedAway
		hangUp()
		// A session that ends at once must not make for a busy loop. Nor must two machines that share an identity, though the one
		// that is turned away has to be heard often enough for the server to know that it is still there.
		switch {
		case redial, turnedAway && !retry.turnedAway:
			retry = Backoff{turnedAway: turnedAway}
		case !turnedAway && !opened.IsZero() && time.Since(opened) > time.Second:
			state, _ := l.journal.Read()
			retry = Backoff{waits: backoff.After(l.heartbeat, state.ReconnectSpread)}
		}
		if status.Code(err) == codes.PermissionDenied {
			l.journal.Note(Deleted)
		}
		if !redial {
			retry.Wait(ctx, l.log, err)
		}
	}
}

func (l *Link) closeOld() {
	if l.old != nil {
		l.old.Close()
		l.old = nil
	}
}

// Redial stops using the present connection. Whatever is queued after it returns goes out on a newer one.
func (l *Link) Redial() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hangUp()
}

// Assignment returns the latest assignment, or nil while there is no session, and a channel that is closed when that
// may have changed. It is never older than a receipt that the journal showed before the call.
func (l *Link) Assignment() (*pb.Assignment, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == nil {
		return nil, l.changed
	}
	assignment, _ := l.session.Assignment()
	return assignment, l.changed
}

// Fetch downloads a blob of the present target.
func (l *Link) Fetch(ctx context.Context, blob *pb.Blob, w io.Writer) error {
	return l.send(ctx, func(session *client.Session) error { return session.Fetch(ctx, blob, w) })
}

// FetchSecret downloads a secret of the present target.
func (l *Link) FetchSecret(ctx context.Context, secret *pb.SecretVersion) (value []byte, err error) {
	err = l.send(ctx, func(session *client.Session) (err error) {
		value, err = session.Secret(ctx, secret)
		return err
	})
	return value, err
}

// send makes a request in the present session.
func (l *Link) send(ctx context.Context, request func(*client.Session) error) error {
	session := l.current()
	if session == nil {
		return ErrOffline
	}
	defer progress.Awaiting(ctx)()
	err := request(session)
	if err != nil && session.Err() != nil {
		return errors.Join(ErrOffline, err)
	}
	return err
}

// Drain asks for one try at the server's part of a drain or undrain.
func (l *Link) Drain(ctx context.Context, req *pb.DrainRequest) (*pb.DrainProgress, error) {
	session := l.current()
	if session == nil {
		return nil, ErrOffline
	}
	defer progress.Awaiting(ctx)()
	return session.Drain(ctx, req)
}

// SendInventory tells the server of the machine's packages.
func (l *Link) SendInventory(ctx context.Context, inventory *pb.Inventory) error {
	return l.send(ctx, func(session *client.Session) error { return session.SendInventory(ctx, inventory) })
}

// SendSurvey tells the server what a patch would do.
func (l *Link) SendSurvey(ctx context.Context, survey *pb.Survey) error {
	return l.send(ctx, func(session *client.Session) error { return session.SendSurvey(ctx, survey) })
}

// Refused says whether the server has answered a request, and said no.
func Refused(err error) bool { return errors.Is(err, client.ErrRefused) }

func (l *Link) current() *client.Session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.session
}

func (l *Link) publish(session *client.Session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.session = session
	close(l.changed)
	l.changed = make(chan struct{})
}

// converse holds one session until it ends, and says when it opened, if it did. A node that dials for a reason of its own is in
// no crowd that has lost a server, and so need not wait for one that is silent.
func (l *Link) converse(ctx context.Context, alone bool) (opened time.Time, err error) {
	state, _ := l.journal.Read()
	var sender Sender
	hello := sender.Hello(state)
	l.toldFacts = l.readFacts(ctx)
	hello.Facts = l.toldFacts
	dial := client.WithProof(ctx, state.Proof)
	if !alone {
		dial = backoff.WithPatience(dial, state.ReconnectSpread)
	}
	session, err := l.open(dial, hello)
	l.closeOld()
	if err != nil {
		return opened, err
	}
	opened = time.Now()
	defer func() {
		if l.old = session; ctx.Err() == nil {
			l.closeOld()
		}
	}()
	defer l.publish(nil)
	l.log.Info("connected")
	look := time.NewTicker(factsEvery)
	defer look.Stop()
	for {
		assignment, assigned := session.Assignment()
		l.heartbeat = assignment.GetHeartbeat().AsDuration()
		if proof := session.Proof(); len(proof) > 0 && !bytes.Equal(proof, state.Proof) {
			l.journal.Note(func(s *journal.State) { s.Proof = proof })
		}
		if spread := assignment.GetReconnectSpread().AsDuration(); spread != state.ReconnectSpread {
			l.journal.Note(func(s *journal.State) { s.ReconnectSpread = spread })
		}
		l.publish(session)
		var journalled <-chan struct{}
		state, journalled = l.journal.Read()
		switch ack, report := sender.Next(state); {
		case ctx.Err() != nil:
			return opened, ctx.Err()
		case ack != nil:
			err = l.deliver(ctx, session, *ack)
		case report != nil:
			err = session.Report(ctx, report)
		default:
			err = l.idle(ctx, session, look.C, assigned, journalled)
		}
		if err != nil {
			return opened, err
		}
	}
}

// idle waits for a new assignment or a change of the journal, and meanwhile keeps the server's facts up to date.
func (l *Link) idle(ctx context.Context, session *client.Session, look <-chan time.Time, assigned, journalled <-chan struct{}) error {
	for {
		select {
		case <-look:
			if err := l.tellFacts(ctx, session); err != nil {
				return err
			}
			continue
		case <-assigned:
		case <-journalled:
		case <-ctx.Done():
		case <-session.Done():
			return session.Err()
		}
		return nil
	}
}

// deliver sends one acknowledgement, and journals its receipt or its refusal.
func (l *Link) deliver(ctx context.Context, session *client.Session, ack journal.Ack) error {
	answer := session.Acknowledge(ctx, ack.Proto())
	if answer != nil && !errors.Is(answer, client.ErrRefused) {
		return answer
	}
	if answer != nil {
		l.log.Warn("an acknowledgement was refused", "phase", phase.Name(ack.Phase), "error", answer)
	} else {
		l.log.Debug("got a receipt", "attempt", ack.Attempt, "phase", phase.Name(ack.Phase))
	}
	l.journal.Note(func(s *journal.State) {
		s.Proof = session.Proof()
		Answered(s, ack, answer)
	})
	return nil
}
