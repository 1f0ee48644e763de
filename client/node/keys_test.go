package node

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestAHomeThatHangsIsReportedAndSavesNoRevokedKeyElsewhere(t *testing.T) {
	inOwnMounts(t, func(t *testing.T) {
		server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
		if err != nil {
			t.Skip(err)
		}
		const key = "ssh-ed25519 AAAA ann\n"
		root := t.TempDir()
		file, home := root+"/root/.ssh/authorized_keys", root+"/home/nfs"
		machine, err := sandbox.Open(root)
		must(t, errors.Join(err, os.MkdirAll(root+host.StateDir, 0o700), os.MkdirAll(root+"/root/.ssh", 0o700), os.Mkdir(home, 0o700)))
		must(t, os.WriteFile(file, []byte(key), 0o600))
		must(t, unix.Mount("hung", home, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd())))
		defer func() { must(t, errors.Join(server.Close(), unix.Unmount(home, unix.MNT_DETACH))) }()

		keys := revoked.Open(machine, root+host.StateDir, slog.New(slog.DiscardHandler))
		keys.Take(t.Context(), &pb.KeyList{Version: "1", Entries: []*pb.KeyEntry{{Fingerprint: sshkey.Parse(key).Fingerprint}}})
		if left, err := os.ReadFile(file); err != nil || len(left) > 0 {
			t.Errorf("root's keys are %q; %v", left, err)
		}
		if problem := keys.Report().GetProblem(); !strings.Contains(problem, "/home/nfs does not answer") {
			t.Errorf("the problem is %q", problem)
		}
	})
}
