package command

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/paging"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) user() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "user",
		Short: "Create, list, revoke, enable or renew the credentials of people and tools",
		Example: `  (umask 077; lockstep user create oncall --role viewer > oncall.yaml)
  lockstep user list`,
	}
	cmd.AddCommand(a.userCreate(), a.userList(), a.userRevoke(), a.userEnable(), a.userRenew())
	return cmd
}

func (a *app) userCreate() *cobra.Command {
	var (
		req  pb.CreateUserRequest
		role pki.Role
	)
	ttl := pki.Year
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a user, and print their client config",
		Long: `Make a user, and print only their client config. It holds a private key, and cannot be shown
again. It names the servers that your own config names. By default it works for a year.

A new user needs --role. Each role may do all that the one before it may:

  viewer    looks and plans, and sees no contents of files and no logs
  operator  steers rollouts and nodes: pauses, approves, retries, patches, labels
  editor    reads contents and logs, applies, undoes, sets secrets, makes join tokens
  admin     also manages users, backups, notifications and the CA

--pool confines any user but an admin. The user then sees only those pools, and can do nothing
that changes a node of another pool. --all-pools lifts that confinement, as --role admin does.

--replace revokes the user's present credentials, and keeps their role and pools unless you give
others. It also revokes their join tokens, unless the user could still make all of those.
Without --replace, a name that is revoked or expired starts afresh.`,
		Example: `  (umask 077; lockstep user create oncall --role viewer > oncall.yaml)

  # Someone who may change the pool web, and nothing else
  (umask 077; lockstep user create web-team --role editor --pool web > web-team.yaml)

  # New credentials in place of those that a pipeline has, with the same role and pools
  (umask 077; lockstep user create ci --ttl 2160h --replace > ci.yaml)`,
		Args:              arguments,
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(*cobra.Command, []string) error {
			if role == "" && !req.GetReplace() {
				return usageError("say what the user may do, with --role viewer, operator, editor or admin")
			}
			if ttl < time.Second {
				return usageError("--ttl must be at least 1s, as all credentials expire; write 8760h for a year")
			}
			req.Role, req.Ttl = pb.Role(pb.Role_value["ROLE_"+strings.ToUpper(string(role))]), durationpb.New(ttl)
			return nil
		},
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			req.Name = args[0]
			resp, err := f.Admin().CreateUser(ctx, &req)
			if err != nil {
				return err
			}
			config, err := client.Config{Servers: f.servers, CA: resp.GetCaCertificate(), Certificate: resp.GetCertificate(), Key: resp.GetKey()}.Marshal()
			if err == nil {
				_, err = a.stdout.Write(config)
			}
			return err
		}),
	}
	choiceFlag(cmd, &role, "role", "", "what the user may do", pki.UserRoles...)
	cmd.Flags().StringArrayVar(&req.Pools, "pool", nil, "confine the user to the pool `NAME` (repeatable)")
	must(cmd.RegisterFlagCompletionFunc("pool", a.complete(poolNames)))
	durationFlag(cmd, &ttl, "ttl", "how long the credentials work")
	cmd.Flags().BoolVar(&req.Replace, "replace", false, "replace the user's present credentials")
	cmd.Flags().BoolVar(&req.AllPools, "all-pools", false, "with --replace, lift the user's confinement to pools")
	return cmd
}

func (a *app) userList() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List users",
		Long: `List users, the revoked and expired ones too. CutOff marks a user whom 'lockstep ca finish --force'
left on the old CA.

JSON and YAML have the list "users", with name, role, createTime, expireTime, author and
revokedBy.`,
		Example: "  lockstep user list",
		Args:    arguments,
		RunE: a.oneShot(func(ctx context.Context, f *fleet, _ []string) error {
			resp, err := f.Admin().ListUsers(ctx, &pb.ListUsersRequest{})
			if err != nil {
				return err
			}
			if output.structured() {
				return a.encode(output, resp)
			}
			show.Users(resp.GetUsers(), time.Now()).Write(a.stdout)
			return nil
		}),
	}
	outputFlag(cmd, &output)
	return cmd
}

func (a *app) userRevoke() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "Stop a user's credentials and join tokens from working",
		Long: `Stop a user's credentials, and the join tokens that they made, from working on every server,
and end their open streams. Users that they made keep working, and are listed.

Revoking admin voids every copy of admin.yaml and the tokens made with it. Each server writes a
new admin.yaml.`,
		Example:           "  lockstep user revoke oncall",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(userNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().RevokeUser(ctx, &pb.RevokeUserRequest{Name: args[0]})
			if err != nil {
				return err
			}
			if a.say("user " + resp.GetUser().GetName() + " revoked"); resp.GetUser().GetRevokedBy() == "" {
				a.note("Each server writes a new admin.yaml to its data directory.")
			}
			if made := resp.GetMadeUsers(); len(made) > 0 {
				a.say("These users, which they made, keep their credentials; revoke any that you do not know:")
				show.Users(made, time.Now()).Write(a.stdout)
			}
			return nil
		}),
	}
}

func (a *app) userEnable() *cobra.Command {
	return &cobra.Command{
		Use:   "enable NAME",
		Short: "Let a user in again after a restore",
		Long: `A restore suspends every user, since it may have lost their revocation. This lets one in
again, with the credentials that they had when the backup was taken. If those may have
leaked, make new ones with 'lockstep user create --replace' instead.`,
		Example:           "  lockstep user enable oncall",
		Args:              arguments,
		ValidArgsFunction: a.completeArgument(userNames),
		RunE: a.oneShot(func(ctx context.Context, f *fleet, args []string) error {
			resp, err := f.Admin().EnableUser(ctx, &pb.EnableUserRequest{Name: args[0]})
			if err == nil {
				a.say("user " + resp.GetUser().GetName() + " enabled")
			}
			return err
		}),
	}
}

func (a *app) audit() *cobra.Command {
	var (
		req    pb.ListAuditRecordsRequest
		from   since
		output format
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who changed what, oldest first",
		Long: `List who changed what, oldest first. A user who is confined to some pools sees the record of a
revision only if they have every pool that it changed.

JSON and YAML have the list "records", with time, actor and action.` + sinceHelp,
		Example: `  lockstep audit --since 24h
  lockstep audit --actor ci -o json`,
		Args: arguments,
		RunE: a.connected(func(ctx context.Context, f *fleet, _ []string) error {
			req.StartTime, req.PageSize = from.start, paging.MaxSize
			return longList[*pb.ListAuditRecordsResponse, *pb.AuditRecord]{
				fetch: func(ctx context.Context, token string) (*pb.ListAuditRecordsResponse, error) {
					req.PageToken = token
					return f.Admin().ListAuditRecords(ctx, &req)
				},
				items: (*pb.ListAuditRecordsResponse).GetRecords,
				key:   "records", table: show.Audit, empty: "No change matches.",
			}.print(ctx, a, f, output)
		}),
	}
	a.nameFlag(cmd, &req.Actor, "actor", "only what the user `NAME` did", userNames)
	sinceFlag(cmd, &from, "changes")
	outputFlag(cmd, &output)
	return cmd
}
