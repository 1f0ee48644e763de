package revoked

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestASweepFollowsEachChangeAndOtherwiseRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, f, file := machine(t)
		rule(t, f, ann, false)
		ctx, stop := context.WithCancel(t.Context())
		var watching sync.WaitGroup
		defer watching.Wait()
		defer stop()
		watching.Go(func() { f.Watch(ctx) })

		sweepsWithin := func(d time.Duration) bool {
			select {
			case <-f.sweeps:
			default:
			}
			time.Sleep(d)
			synctest.Wait()
			return len(f.sweeps) > 0
		}
		// write lets the watch come to rest, changes a file, and gives the watch one turn.
		write := func(path, text string) {
			t.Helper()
			sweepsWithin(3 * sweepEvery)
			first, second := sweepsWithin(sweepEvery), sweepsWithin(sweepEvery) // The sweep after longestRest may fall in either.
			if first && second {
				t.Fatal("the sweeps go on although nothing changes")
			}
			must(t, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600))
			sweepsWithin(sweepEvery)
		}
		root := h.Files.Root

		write(file, bob+ann)
		expect(t, file, bob)

		write(root+"/home/new/.ssh/authorized_keys", ann)
		expect(t, root+"/home/new/.ssh/authorized_keys", "")

		write(root+"/srv/app/.ssh/authorized_keys", ann)
		write(root+"/etc/passwd", "app:x:900:900::/srv/app:/bin/sh\n")
		expect(t, root+"/srv/app/.ssh/authorized_keys", "")

		write(root+"/etc/keys/app", ann)
		write(root+"/etc/ssh/sshd_config.d/keys.conf", "AuthorizedKeysFile /etc/keys/%u\n")
		expect(t, root+"/etc/keys/app", "")

		if sweepsWithin(3 * sweepEvery); !sweepsWithin(longestRest) {
			t.Errorf("there was no sweep for %s", longestRest)
		}
	})
}
