//go:build realhost

package realhost

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	rolloutNodes = 5
	rolloutFiles = 20
	// serviceWatch is how long each tool must watch the service after its restart.
	serviceWatch = 3 * time.Second
)

// BenchmarkRollout gives five machines 20 new files and restarts a service on each, one machine at a time. The next machine
// begins only when the service has stayed up for 3 s. Each tool has machines of its own, and an untimed first round.
func BenchmarkRollout(b *testing.B) {
	b.Run("lockstep", func(b *testing.B) {
		f, all := containers(b, rolloutNodes)
		measureRollouts(b, all, func(contents []string) func() {
			input := f.File(benchConfig(contents, "[{restart: bench}]"))
			return func() { f.OK("apply", "-f", input, "--wait") }
		})
	})
	b.Run("ansible-unarchive", func(b *testing.B) {
		benchmarkAnsible(b, "unarchive: {src: files.tar, dest: /etc/bench}")
	})
	b.Run("ansible-copy", func(b *testing.B) {
		benchmarkAnsible(b, `copy: {src: files/, dest: /etc/bench/, mode: "0644"}`)
	})
}

// measureRollouts times rollouts of new contents. Prepare writes a tool's input, and returns what runs the tool.
func measureRollouts(b *testing.B, all []*container, prepare func(contents []string) (roll func())) {
	for _, c := range all {
		c.put("/etc/systemd/system/bench.service", service(`ExecStart=/bin/sh -c 'cat /etc/bench/* | sha256sum >/run/bench; exec sleep infinity'`))
		c.sh("chmod 644 /etc/systemd/system/bench.service; mkdir /etc/bench; systemctl daemon-reload; systemctl enable --quiet --now bench")
	}
	prepare(randomFiles(rolloutFiles))()
	var nodesCPU time.Duration
	for b.Loop() {
		b.StopTimer()
		contents := randomFiles(rolloutFiles)
		roll := prepare(contents)
		nodesCPU -= totalCPU(all)
		b.StartTimer()
		roll()
		b.StopTimer()
		ended := time.Now()
		nodesCPU += totalCPU(all)
		checkRollout(b, all, contents, ended)
		b.StartTimer()
	}
	updates := float64(b.N * len(all))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/rollout")
	b.ReportMetric(b.Elapsed().Seconds()/updates, "s/node")
	b.ReportMetric(nodesCPU.Seconds()/updates, "node-cpu-s/node")
}

// checkRollout fails unless every machine has the files, its service has started with them, and that service had been up for
// the whole watch before the next was restarted or the tool ended.
func checkRollout(b *testing.B, all []*container, contents []string, ended time.Time) {
	sum := fmt.Sprintf("%x  -", sha256.Sum256([]byte(strings.Join(contents, ""))))
	moments := []time.Time{ended}
	for _, c := range all {
		c.expect("cat /etc/bench/* | sha256sum; cat /run/bench; systemctl is-active bench", sum+"\n"+sum+"\nactive")
		started, err := time.Parse("Mon 2006-01-02 15:04:05.999999 MST", c.sh("systemctl show --timestamp=us+utc -P ActiveEnterTimestamp bench"))
		rig.Must(b, err)
		moments = append(moments, started)
	}
	slices.SortFunc(moments, time.Time.Compare)
	for i, started := range moments[:len(all)] {
		if watched := moments[i+1].Sub(started); watched < serviceWatch {
			b.Fatalf("restart %d was watched for only %s", i+1, watched)
		}
	}
}

// benchmarkAnsible gives Ansible its quickest form: open connections, pipelining, no facts, no search for Python, and a single
// task that restarts the service, waits and checks it.
func benchmarkAnsible(b *testing.B, filesTask string) {
	bridgeAddress(b)
	dir := b.TempDir()
	key := filepath.Join(dir, "key")
	run(b, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	var all []*container
	var inventory strings.Builder
	for i := range rolloutNodes {
		c := newContainer(b, nil, fmt.Sprint("n", i+1))
		rig.Write(b, filepath.Join(c.dir, "up/root/.ssh/authorized_keys"), rig.Read(key+".pub"), 0o600)
		c.boot()
		all = append(all, c)
		fmt.Fprintln(&inventory, c.address)
	}
	rig.Write(b, filepath.Join(dir, "hosts"), inventory.String(), 0o600)
	rig.Write(b, filepath.Join(dir, "ansible.cfg"), fmt.Sprintf(`[defaults]
inventory = hosts
remote_user = root
interpreter_python = /usr/bin/python3
[ssh_connection]
pipelining = true
ssh_args = %s -o ControlMaster=auto -o ControlPersist=30m
`, strings.Join(sshOptions(key), " ")), 0o600)
	rig.Write(b, filepath.Join(dir, "play.yml"), fmt.Sprintf(`- hosts: all
  gather_facts: false
  serial: 1
  tasks:
    - %s
    - shell: systemctl restart bench && sleep %.0f && systemctl is-active bench
`, filesTask, serviceWatch.Seconds()), 0o600)
	home, err := os.MkdirTemp("", "ansible-") //nolint:usetesting // The path of a socket in b.TempDir would be too long.
	rig.Must(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(home) })

	measureRollouts(b, all, func(contents []string) func() {
		for i, text := range contents {
			rig.Write(b, filepath.Join(dir, "files", benchFile(i)), text, 0o644)
		}
		run(b, "tar", "-C", filepath.Join(dir, "files"), "-cf", filepath.Join(dir, "files.tar"), ".")
		cmd := exec.Command(image(b, "ansible/bin/ansible-playbook"), "play.yml")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C.UTF-8", "ANSIBLE_HOME="+home)
		return func() {
			if out, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("ansible-playbook: %v\n%s", err, out)
			}
		}
	})
}

// randomFiles returns the contents of files of 1 KiB.
func randomFiles(count int) (contents []string) {
	data := make([]byte, 768)
	for range count {
		_, _ = rand.Read(data)
		contents = append(contents, base64.StdEncoding.EncodeToString(data))
	}
	return contents
}

func benchFile(i int) string { return fmt.Sprintf("%05d.conf", i) }

func benchConfig(contents []string, onChange string) string {
	var files []string
	for i, text := range contents {
		files = append(files, inline("/etc/bench/"+benchFile(i), text))
	}
	return native("bench", "on_change: "+onChange, storage(files...))
}

// cpu returns what the processes of one of the container's control groups have used, including those that have ended.
func (c *container) cpu(group string) time.Duration {
	used, err := time.ParseDuration(c.sh("sed -n 's/^usage_usec //p' /sys/fs/cgroup/"+group+"/cpu.stat") + "us")
	rig.Must(c.t, err)
	return used
}

func totalCPU(all []*container) (used time.Duration) {
	for _, c := range all {
		used += c.cpu(".")
	}
	return used
}
