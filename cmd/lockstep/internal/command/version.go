package command

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/version"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// versionTimeout is short, as the server's version is only an extra.
const versionTimeout = 3 * time.Second

type build struct {
	Version       string `json:"version"`
	ProtocolLevel int32  `json:"protocolLevel"`
}

type builds struct {
	Client build  `json:"client"`
	Server *build `json:"server"`
}

func (a *app) version() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the server's",
		Long: `Print this binary's version, and the server's if a client config is given. A server that does
not answer in 3 seconds is only a warning.

JSON and YAML have client and server, each with version and protocolLevel. If the server's
version is not known, server is null.`,
		Example: `  lockstep version
  lockstep version -o json`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			found := builds{Client: build{version.String(), version.ProtocolLevel}}
			ask := a.connected(func(ctx context.Context, f *fleet, _ []string) error {
				return f.within(ctx, versionTimeout, func(ctx context.Context) error {
					resp, err := f.Admin().GetVersion(ctx, &pb.GetVersionRequest{})
					if err == nil {
						found.Server = &build{resp.GetVersion(), resp.GetProtocolLevel()}
					}
					return err
				})
			})
			if a.configFile != "" || os.Getenv("LOCKSTEP_CONFIG") != "" {
				if err := ask(cmd, args); err != nil {
					a.warn("the server's version is not known: " + err.Error())
				}
			}
			if output.structured() {
				document, err := json.Marshal(found)
				if err != nil {
					return err
				}
				return a.document(output, document)
			}
			a.say("lockstep " + found.Client.String())
			if found.Server != nil {
				a.say("server   " + found.Server.String())
			}
			return nil
		},
	}
	outputFlag(cmd, &output)
	return cmd
}

func (b build) String() string {
	return fmt.Sprintf("%s (protocol level %d)", b.Version, b.ProtocolLevel)
}
