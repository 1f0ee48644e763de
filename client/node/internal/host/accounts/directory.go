package accounts

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

var userSources = regexp.MustCompile(`(?m)^\s*passwd:([^#\n]*)`)

// Directory returns what lists the users that are not in the machine's files, or nil if nsswitch.conf names no source of those.
func Directory() host.UserLister {
	config, _ := disk.ReadText("/etc/nsswitch.conf") // Without it, the C library reads only the files.
	sources := userSources.FindStringSubmatch(config)
	elsewhere := func(source string) bool { return source != "files" && source != "altfiles" }
	if sources == nil || !slices.ContainsFunc(strings.Fields(sources[1]), elsewhere) || !tool.Has("getent") {
		return nil
	}
	return func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		rows, err := tool.Run(ctx, "getent", "passwd")
		return string(rows), err
	}
}
