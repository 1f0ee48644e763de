package apt

import (
	"errors"
	"os"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	policyFile = "/usr/sbin/policy-rc.d"
	// ownPolicyFile is where the machine's own policy waits meanwhile.
	ownPolicyFile = policyFile + ".before-lockstep"
	// denial does no harm if a crash leaves it behind, since it passes everyone else on to the machine's own policy.
	denial = `#!/bin/sh
# While Lockstep changes packages, their scripts start and stop no service.
if grep -q '/` + job.Unit + `$' /proc/self/cgroup; then exit 101; fi
if [ -x ` + ownPolicyFile + ` ]; then exec ` + ownPolicyFile + ` "$@"; fi
`
)

func denying() bool {
	text, _ := disk.ReadText(policyFile) // What cannot be read is not Lockstep's.
	return text == denial
}

// denyServices puts the denial in place. At no moment is the machine without its own policy.
func denyServices() error {
	if denying() {
		return nil
	}
	const temporary = policyFile + ".lockstep"
	if err := errors.Join(os.RemoveAll(ownPolicyFile), disk.Write(temporary, []byte(denial), 0o755)); err != nil {
		return err
	}
	if err := os.Link(policyFile, ownPolicyFile); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return errors.Join(os.Rename(temporary, policyFile), disk.SyncDir("/usr/sbin"))
}

// Tidy implements driver.Driver.
func (*Driver) Tidy() error {
	if !denying() {
		// A package may have brought a policy of its own.
		return os.RemoveAll(ownPolicyFile)
	}
	err := os.Rename(ownPolicyFile, policyFile)
	if errors.Is(err, os.ErrNotExist) {
		err = os.RemoveAll(policyFile)
	}
	return errors.Join(err, disk.SyncDir("/usr/sbin"))
}
