package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/ticket"
	"github.com/lockstep-fleet/lockstep/internal/version"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const joinTimeout = 30 * time.Second

// identity is who a node is to its fleet. The exported fields are identity.json, which has the journal's format.
type identity struct {
	Format      int      `json:"format"`
	Name        string   `json:"name"`
	Servers     []string `json:"servers"`
	Key         string   `json:"key"`
	CA          string   `json:"ca,omitempty"`
	Certificate string   `json:"certificate,omitempty"`
	// Learned are the addresses that the servers last advertised. They are tried after Servers.
	Learned []string `json:"learnedServers,omitempty"`
	// TokenID is that of the last token that the daemon was started with while it was a member.
	TokenID string `json:"tokenId,omitempty"`

	// mu is held by whatever reads or changes the credentials while the link runs.
	mu    sync.Mutex
	path  string
	token string
	// process tells this run of the daemon from every other, and so from that of a machine with a copy of the identity.
	process string
	// keys says how far the machine is with the revoked keys.
	keys         func() *pb.KeyReport
	capabilities func() *pb.Capabilities
	machine      host.Host
	log          *slog.Logger
}

// loadIdentity returns one with no certificate if the machine has not joined.
func loadIdentity(dir string) (*identity, error) {
	id := &identity{path: filepath.Join(dir, "identity.json")}
	data, err := os.ReadFile(id.path)
	if err == nil {
		if err = json.Unmarshal(data, id); err != nil {
			return nil, fmt.Errorf("%s is damaged; restore it, or remove it and join with a token from `lockstep token create --replace NAME`", id.path)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return id, nil
}

// enrol loads the node's identity, and on the first start joins the fleet.
func (d *daemon) enrol(ctx context.Context, machine host.Host) (*identity, error) {
	id, err := loadIdentity(d.stateDir())
	if err != nil {
		return nil, err
	}
	id.token, id.machine, id.log = d.Token, machine, d.Logger
	moved := len(d.Servers) > 0 && !slices.Equal(id.Servers, d.Servers)
	if moved {
		id.Servers, id.Learned = d.Servers, nil
	}
	if id.Certificate == "" {
		return id, d.join(ctx, id)
	}
	if d.Name != "" && d.Name != id.Name {
		return nil, fmt.Errorf("%s has joined as %s, not %s; drop --name, or give this node a --root of its own", d.Root, id.Name, d.Name)
	}
	if moved && !d.trialServers {
		err = id.save()
	}
	return id, err
}

func (d *daemon) join(ctx context.Context, id *identity) error {
	switch _, err := pki.ParseToken(d.Token); {
	case len(id.Servers) == 0:
		return errors.New("this machine has not joined a fleet yet; pass --server HOST:PORT")
	case d.Token == "":
		return errors.New("this machine has not joined a fleet yet; pass --token with a token from `lockstep token create`")
	case err != nil:
		return err
	}
	hostname, _ := os.Hostname() // Without one, the server asks for --name.
	id.Name = cmp.Or(d.Name, id.Name, strings.ToLower(hostname))
	if id.Key == "" {
		_, key, err := pki.NewKey()
		if err != nil {
			return err
		}
		id.Key = string(key)
	}
	// The key is on disk before the server hears of it, so a join that is cut short can be repeated.
	if err := id.save(); err != nil {
		return err
	}
	for backoff := (link.Backoff{}); ; {
		err := id.certify(ctx, d.Token)
		passing := slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted}, status.Code(err))
		if !passing || !backoff.Wait(ctx, d.Logger, err) {
			return err
		}
	}
}

// certify gets a certificate: with a token by joining, and without one by renewing.
func (id *identity) certify(ctx context.Context, token string) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	cfg, err := client.Join(ctx, id.config(), id.Name, token)
	if err != nil {
		return err
	}
	return id.adopt(cfg, token)
}

// open opens a session, with a fresh certificate if the old one is past half of its life.
func (id *identity) open(ctx context.Context, hello *pb.Hello) (_ *client.Session, err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	hello.Version, hello.Capabilities = version.String(), id.capabilities()
	hello.ProtocolLevel, hello.Process = version.ProtocolLevel, id.process
	hello.Keys = id.keys()
	if hello.BootId, err = id.machine.Boot.ID(ctx); err != nil {
		return nil, err
	}
	hello.BootId = host.KernelID(hello.GetBootId())
	if cert, unreadable := pki.ParseCertificate([]byte(id.Certificate)); unreadable != nil || pki.Due(cert, time.Now()) {
		if err = id.certify(ctx, ""); status.Code(err) == codes.Unauthenticated {
			return nil, id.rejoin(ctx, status.Errorf(codes.PermissionDenied,
				"node %s was deleted from this fleet; to join again, give `lockstep-node install` a new token from `lockstep token create`", id.Name))
		} else if err != nil && status.Code(err) != codes.Unavailable {
			id.log.Warn("cannot renew the node's certificate", "error", err)
		}
	}
	hello.Authorities = id.config().Authorities()
	session, err := client.OpenSession(ticket.With(ctx, ticket.File(id.ticketPath())), id.config(), hello)
	switch status.Code(err) {
	case codes.PermissionDenied:
		return nil, id.rejoin(ctx, err)
	case codes.Unauthenticated: // By the server's clock, the certificate is not valid.
		return nil, errors.Join(err, id.certify(ctx, ""))
	}
	if wire.ReasonOf(err) == wire.OtherCA {
		return nil, id.regainTrust(ctx, err)
	}
	if err == nil && !slices.Equal(id.Learned, session.Servers()) {
		id.Learned = session.Servers()
		if err := id.save(); err != nil {
			id.log.Warn("cannot note the servers' addresses", "error", err)
		}
	}
	if err == nil && id.tokenIsNew() {
		id.TokenID = tokenID(id.token)
		if err := id.save(); err != nil {
			id.log.Warn("cannot note the new token", "error", err)
		}
	}
	return session, err
}

// rejoin brings a deleted node back, but only with a token that it did not have before: the one in its unit file must
// not undo the deletion. It returns the denial either way, since the open attempt must be undone either way.
func (id *identity) rejoin(ctx context.Context, denial error) error {
	if !id.tokenIsNew() {
		return denial
	}
	if err := id.certify(ctx, id.token); err != nil {
		return status.Errorf(codes.PermissionDenied, "node %s was deleted from this fleet, and cannot join again: %v", id.Name, err)
	}
	return status.Errorf(codes.PermissionDenied, "node %s was deleted from this fleet, and has joined again", id.Name)
}

// confirm makes sure that a member can reach its servers and is still one. If it is not, it joins again with a new token.
func (id *identity) confirm(ctx context.Context) error {
	switch err := id.certify(ctx, ""); {
	case wire.ReasonOf(err) == wire.OtherCA && id.tokenIsNew():
		return id.certify(ctx, id.token)
	case id.tokenIsNew() && id.tokenIsForeign():
		return fmt.Errorf("node %s belongs to another fleet than this token, or the token's CA has been replaced; "+
			"to move the node, run `lockstep-node leave` first", id.Name)
	case status.Code(err) == codes.Unauthenticated && id.tokenIsNew():
		return id.certify(ctx, id.token)
	case status.Code(err) == codes.Unauthenticated:
		return fmt.Errorf("node %s was deleted from this fleet; to join again, pass a new token from `lockstep token create`", id.Name)
	case err == nil && id.tokenIsNew():
		id.log.Warn("this machine has joined already, so the token and its labels are not used")
		return nil
	default:
		return err
	}
}

func (id *identity) tokenIsNew() bool {
	return tokenID(id.token) != "" && tokenID(id.token) != id.TokenID
}

func (id *identity) config() client.Config {
	others := slices.DeleteFunc(slices.Clone(id.Learned), func(address string) bool { return slices.Contains(id.Servers, address) })
	// In one order for all, the nodes of a lost server would all move to the same other one.
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	return client.Config{Servers: slices.Concat(id.Servers, others), CA: id.CA, Certificate: id.Certificate, Key: id.Key}
}

func (id *identity) ticketPath() string { return filepath.Join(filepath.Dir(id.path), "ticket") }

func (id *identity) save() error {
	id.Format = journal.Format
	data, err := json.MarshalIndent(id, "", "  ")
	if err != nil {
		return err
	}
	return disk.Write(id.path, data, 0o600)
}

func tokenID(token string) string {
	parsed, _ := pki.ParseToken(token) // One that does not parse has no id.
	return parsed.ID
}
