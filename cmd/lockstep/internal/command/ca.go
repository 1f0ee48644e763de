package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) ca() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca",
		Short: "Replace the fleet's CA while it runs",
		Example: `  lockstep ca rotate
  lockstep ca status
  lockstep ca finish`,
	}
	cmd.AddCommand(a.caRotate(), a.caStatus(), a.caFinish())
	return cmd
}

func (a *app) caRotate() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate",
		Short: "Make a new CA, and trust it beside the old one",
		Long: `Make a new CA, and trust it beside the old one. Servers and nodes renew by themselves, and users
with 'lockstep user renew'. Nothing is cut off until 'lockstep ca finish'. While a rotation is
under way, this command changes nothing.`,
		Example: "  lockstep ca rotate",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().RotateAuthority(ctx, &pb.RotateAuthorityRequest{})
			if err != nil {
				return err
			}
			old, current := resp.GetStatus().GetOld().GetId(), resp.GetStatus().GetCurrent().GetId()
			if resp.GetAlreadyBegun() {
				a.say("CA " + old + " is being replaced with " + current + " already")
			} else {
				a.say("CA " + old + " is being replaced with " + current)
			}
			a.note("Take a backup now, since earlier ones lack the new CA. Every user, and every copy of admin.yaml, " +
				"needs `lockstep user renew`. `lockstep ca status` shows who is left.")
			return nil
		}),
	}
}

func (a *app) caStatus() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the CA, and who is left on the old one",
		Long: `Show the CA, the servers, users, tokens and nodes that are left on the old CA, and what to do
for each of them.

JSON and YAML have current and old (id, expireTime), startTime, author, finishTime and left
(kind, name, reason, advice).`,
		Example: "  lockstep ca status",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().GetAuthorityStatus(ctx, &pb.GetAuthorityStatusRequest{})
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp.GetStatus())
			}
			show.Authority(a.stdout, resp.GetStatus())
			return nil
		}),
	}
	outputFlag(cmd, &output)
	return cmd
}

func (a *app) caFinish() *cobra.Command {
	var req pb.FinishRotationRequest
	cmd := &cobra.Command{
		Use:   "finish",
		Short: "Drop the old CA",
		Long: `Drop the old CA and its key, and refuse its certificates from then on. Join tokens from before
'lockstep ca rotate' end.

The command is refused while 'lockstep ca status' names a node, a server or a user, unless
--force cuts them off. It never cuts off the user who runs it.`,
		Example: "  lockstep ca finish",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().FinishRotation(ctx, &req)
			if err != nil {
				return err
			}
			if resp.GetAlreadyFinished() {
				a.say("CA " + resp.GetCurrent().GetId() + " is the only one already")
				return nil
			}
			a.say("CA " + resp.GetCurrent().GetId() + " is the only one now")
			for _, s := range resp.GetCutOff() {
				if s.GetKind() != pb.StragglerKind_STRAGGLER_KIND_SERVER { // A server follows as soon as it can.
					a.say(show.StragglerKind(s) + " " + s.GetName() + " cut off")
				}
			}
			if slices.ContainsFunc(resp.GetCutOff(), show.IsMember) {
				a.note("A node comes back with `lockstep token create --replace NAME`, and a user with `lockstep user create NAME --replace`.")
			}
			a.note("Take a backup now. Earlier ones hold the old CA's key.")
			return nil
		}),
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, "cut off the nodes and users that are left")
	return cmd
}

func (a *app) userRenew() *cobra.Command {
	return &cobra.Command{
		Use:   "renew",
		Short: "Move your own credentials to the fleet's new CA",
		Long: `After 'lockstep ca rotate', rewrite your own client config with a certificate of the new CA.
Your role, pools and expiry stay. It is safe to interrupt and to repeat.`,
		Example: "  lockstep user renew --config oncall.yaml",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			renewed, err := f.Renew(ctx, f.config)
			if err != nil {
				return err
			}
			path := cmp.Or(a.configFile, os.Getenv("LOCKSTEP_CONFIG"))
			if renewed.Certificate == f.config.Certificate && renewed.CA == f.config.CA {
				a.say(path + " is of the fleet's current CA already")
				return nil
			}
			if err := rewriteConfig(path, renewed); err != nil {
				return fmt.Errorf("cannot rewrite %s: %w; renew a copy that you can write, and put that in its place", path, err)
			}
			f.renewed = true
			a.say(path + " renewed")
			// The fleet counts the user as renewed once they have called with what they saved.
			c, err := client.Connect(renewed)
			if err != nil {
				return err
			}
			defer func() { _ = c.Close() }()
			_, err = c.Admin().GetCaller(ctx, &pb.GetCallerRequest{})
			return err
		}),
	}
}

// rewriteConfig replaces the file that a path leads to in one step, and keeps its mode and its owner.
func rewriteConfig(path string, cfg client.Config) error {
	data, err := cfg.Marshal()
	if err != nil {
		return err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return errors.New("it is not a file")
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(info.Mode().Perm()))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(int(owner.Uid), int(owner.Gid)) // Only root can, and only root would lock the owner out.
	}
	if _, err := file.Write(data); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}
