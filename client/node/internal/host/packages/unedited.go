package packages

import (
	"context"
	"crypto/md5" //nolint:gosec // dpkg and ucf keep this hash.
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

func (m *manager) Unedited(ctx context.Context, contents map[string][]byte) (paths []string, err error) {
	all := slices.Sorted(maps.Keys(contents))
	if len(all) == 0 {
		return nil, nil
	}
	var records string
	if m.Name() == "apt" {
		status, err1 := disk.ReadText("/var/lib/dpkg/status")
		ucf, err2 := disk.ReadText("/var/lib/ucf/hashfile")
		records, err = status+"\n"+ucf, errors.Join(err1, err2)
	} else { // rpm fails if one of the paths is no package's, and lists the others all the same.
		out, _ := tool.Run(ctx, "rpm", append([]string{"--query", "--file", "--queryformat", "[ %{FILENAMES} %{FILEDIGESTS}\n]", "--"}, all...)...)
		records, err = string(out), ctx.Err()
	}
	for _, path := range all {
		old, current := md5.Sum(contents[path]), sha256.Sum256(contents[path]) //nolint:gosec // As above.
		spellings := []string{fmt.Sprintf(" %s %x", path, old), fmt.Sprintf(" %s %x", path, current), fmt.Sprintf("%x  %s\n", old, path)}
		if slices.ContainsFunc(spellings, func(record string) bool { return strings.Contains(records, record) }) {
			paths = append(paths, path)
		}
	}
	return paths, err
}
