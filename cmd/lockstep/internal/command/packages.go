package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (a *app) getPackages(q *query) *cobra.Command {
	cmd := listing[*pb.ListPackagesResponse, *pb.ListPackagesResponse]{
		list: func(ctx context.Context, f *fleet) (*pb.ListPackagesResponse, error) {
			return f.Admin().ListPackages(ctx, &pb.ListPackagesRequest{Name: q.name, Pool: q.pool})
		},
		table: func(r *pb.ListPackagesResponse) show.Table { return show.Packages(r.GetPackages(), q.name != "") },
		after: func(r *pb.ListPackagesResponse) {
			show.Waiting(a.stdout, r.GetWaiting())
			if n := int(r.GetUnreportedCount()); n > 0 {
				a.note("This leaves out " + text.Count(n, "node") + " that reported no packages.")
			}
		},
		empty: func() string {
			if q.name != "" {
				return "No node reports the package " + q.name + "."
			}
			return "No node reports its packages. Nodes with apt or dnf do, soon after they join."
		},
	}.finish(a, &cobra.Command{
		Use:     "packages [NAME]",
		Aliases: []string{"package"},
		Short:   "List the installed versions of packages, and the nodes on which upgrades wait",
		Long: `List each installed version of a package, how many nodes have it, and which upgrade waits for
it. The nodes on which upgrades wait follow. With a name, also show which nodes have each
version. An offline node counts with what it last reported. This list cannot be watched.

JSON and YAML have the list "packages", with name, version, nodeCount, upgrades, upgradeCount,
securityUpgradeCount and heldCount, and with a name also nodes. Beside it are unreportedCount
and the list "waiting", with node, pool, upgradeCount and securityUpgradeCount.`,
		Example: `  lockstep get packages --pool web
  lockstep get packages openssl`,
	}, q, packageNames)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if q.watch {
			return usageError("packages cannot be watched; `lockstep get events --watch` shows them change")
		}
		if err := pkgname.Check(optional(args)); err != nil && len(args) > 0 {
			return usageError(err.Error())
		}
		return nil
	}
	a.nameFlag(cmd, &q.pool, "pool", "only on nodes of the pool `NAME`", poolNames)
	return cmd
}
