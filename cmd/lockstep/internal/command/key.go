package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/pubkey"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) key() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Revoke an SSH key on every node at once, list such keys, or let one in again",
		Example: `  lockstep key revoke ann.pub --wait
  lockstep key list`,
	}
	cmd.AddCommand(a.keyRevoke(), a.keyList(), a.keyUnrevoke())
	return cmd
}

func fingerprintsOf(keys []*pb.PublicKey) (all []string) {
	for _, key := range keys {
		all = append(all, key.GetFingerprint())
	}
	return all
}

func keyName(key *pb.PublicKey) string {
	if key.GetComment() == "" {
		return "key " + key.GetFingerprint()
	}
	return fmt.Sprintf("key %s (%s)", key.GetFingerprint(), key.GetComment())
}

func (a *app) keyRevoke() *cobra.Command {
	var how waiting
	cmd := &cobra.Command{
		Use:   "revoke KEY...",
		Short: "Take SSH keys out of every account on every node",
		Long: `Take SSH keys out of every account on every node, at once and with no slot, whatever holds a
pool or a node. They stay out through every update, rollback, undo and restore.

KEY is a SHA256: fingerprint, a public key, a file of either, or - for standard input. A
certificate stands for its key. A private key is refused.

--wait also waits for nodes that are offline. If --timeout runs out, the revocation still
stands.`,
		Example: `  lockstep key revoke ann.pub --wait
  lockstep key revoke SHA256:uNiVztksCsDhcc0u9e8BujQXVUpKZIDTMczCvj3tD2s`,
		Args: arguments,
		RunE: a.connected(func(ctx context.Context, f *fleet, args []string) error {
			keys, err := pubkey.Read(args, a.stdin)
			if err != nil {
				return err
			}
			var resp *pb.RevokeKeysResponse
			err = f.within(ctx, callTimeout, func(ctx context.Context) (err error) {
				resp, err = f.Admin().RevokeKeys(ctx, &pb.RevokeKeysRequest{Keys: keys})
				return err
			})
			if err != nil {
				return err
			}
			for _, key := range keys {
				if slices.Contains(resp.GetAlreadyRevoked(), key.GetFingerprint()) {
					a.say(keyName(key) + " is revoked already")
				} else {
					a.say(keyName(key) + " revoked")
				}
			}
			if !how.wait {
				a.note("`lockstep key list` shows which nodes have yet to acknowledge.")
				return nil
			}
			return a.awaitKeys(ctx, f, fingerprintsOf(keys), how.timeout)
		}),
	}
	cmd.Flags().BoolVar(&how.wait, "wait", false, "exit 0 once every node has acknowledged, 1 if time runs out")
	durationFlag(cmd, &how.timeout, "timeout", "stop waiting after this long, such as 10m; 0 is no limit")
	return cmd
}

// awaitKeys returns nil once every node has acknowledged the keys. It outlasts the loss of a server.
func (a *app) awaitKeys(ctx context.Context, f *fleet, fingerprints []string, timeout time.Duration) error {
	const tellAfter = 3 * time.Second
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	standing, told, toldAt := "the server has not answered", "", time.Now()
	for pause := time.Duration(0); backoff.Sleep(ctx, pause); pause = min(pause+50*time.Millisecond, time.Second) {
		resp, err := f.Admin().ListKeys(ctx, &pb.ListKeysRequest{Fingerprints: fingerprints})
		switch code := status.Code(err); {
		case ctx.Err() != nil, code == codes.Unavailable, code == codes.DeadlineExceeded:
		case err != nil:
			return err
		case len(resp.GetKeys()) < len(fingerprints):
			return errors.New("a key was unrevoked meanwhile; `lockstep audit` says by whom")
		case len(resp.GetPendingNodes()) == 0:
			a.say(fmt.Sprintf("%d/%[1]d nodes have acknowledged", resp.GetNodeCount()))
			return nil
		default:
			standing = notDone(resp)
		}
		if standing != told && time.Since(toldAt) > tellAfter {
			a.note("waiting: " + standing)
			told, toldAt = standing, time.Now()
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return fmt.Errorf("%w, and the revocation stands; %s", errInterrupted, standing)
	}
	return fmt.Errorf("timed out after %s, and the revocation stands; %s", timeout, standing)
}

func notDone(resp *pb.ListKeysResponse) string {
	var nodes []string
	for _, n := range resp.GetPendingNodes() {
		nodes = append(nodes, fmt.Sprintf("%s (%s)", n.GetName(), show.WhyPending(n)))
	}
	done := int(resp.GetNodeCount()) - len(nodes)
	return fmt.Sprintf("%d/%d nodes have acknowledged; not done: %s", done, resp.GetNodeCount(), text.Some(nodes, 10, ", "))
}

func (a *app) keyList() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List revoked keys, and the nodes that have yet to acknowledge them",
		Example: "  lockstep key list",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().ListKeys(ctx, &pb.ListKeysRequest{})
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			a.table(show.Keys(resp), "No key is revoked.")
			show.PendingNodes(a.stdout, resp.GetPendingNodes())
			return nil
		}),
	}
	outputFlag(cmd, &output)
	return cmd
}

func (a *app) keyUnrevoke() *cobra.Command {
	return &cobra.Command{
		Use:   "unrevoke KEY...",
		Short: "Let revoked keys in again",
		Long: `Let revoked keys in again. Every node puts back the lines that it took out, but for those
that a config has dropped since.`,
		Example: "  lockstep key unrevoke ann.pub",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			keys, err := pubkey.Read(args, a.stdin)
			if err != nil {
				return err
			}
			if _, err := f.Admin().UnrevokeKeys(ctx, &pb.UnrevokeKeysRequest{Fingerprints: fingerprintsOf(keys)}); err != nil {
				return err
			}
			for _, key := range keys {
				a.say(keyName(key) + " unrevoked")
			}
			return nil
		}),
	}
}
