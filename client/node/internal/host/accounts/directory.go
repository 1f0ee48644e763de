package accounts

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

var userSources = regexp.MustCompile(`(?m)^\s*passwd:([^#\n]*)`)

// Directory returns what lists the users that are not in the machine's files, or nil if nsswitch.conf names no source of those.
func Directory(stateDir string) host.UserLister {
	config, _ := disk.ReadText("/etc/nsswitch.conf") // Without it, the C library reads only the files.
	sources := userSources.FindStringSubmatch(config)
	elsewhere := func(source string) bool { return source != "files" && source != "altfiles" }
	if sources == nil || !slices.ContainsFunc(strings.Fields(sources[1]), elsewhere) || !tool.Has("getent") {
		return nil
	}
	return func(ctx context.Context) (string, error) {
		managed, err := managedUsers(ctx, stateDir)
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		listed, unlisted := tool.Run(ctx, "getent", "passwd")
		return managed + string(listed), errors.Join(err, unlisted)
	}
}

// managedUsers asks by name for the users that Lockstep has given keys, since most directory services list no users.
func managedUsers(ctx context.Context, stateDir string) (rows string, err error) {
	records, err := readRecords(stateDir)
	for _, r := range records {
		if len(r.Places) == 0 {
			continue
		}
		found, err := find(ctx, r.Account)
		if err != nil {
			return rows, err
		} else if found.row != nil && !found.local {
			rows += strings.Join(found.row, ":") + "\n"
		}
	}
	return rows, err
}
