package job

import (
	"os"
	"path/filepath"

	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// quietSystemctl is for the scripts that call systemctl themselves, as rpm's all do and as Debian's systemd does.
const quietSystemctl = `#!/bin/sh
# Lockstep starts and stops services itself, once their files are in place.
for argument; do
  shift
  case $argument in
    start | stop | restart | reload | try-restart | condrestart | force-reload | *reload-or-*restart | enqueue-marked* | Markers=*) exit 0 ;;
    --now) ;;
    *) set -- "$@" "$argument" ;;
  esac
done
PATH=/usr/bin:/bin exec systemctl "$@"
`

// QuietSystemctl puts a systemctl that starts and stops nothing in a directory, which is to come first on a job's PATH.
func QuietSystemctl(dir string) error {
	name := filepath.Join(dir, "systemctl")
	if now, err := disk.ReadText(name); err != nil || now == quietSystemctl {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return disk.Write(name, []byte(quietSystemctl), 0o755)
}
