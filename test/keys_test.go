package test

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	lockstepKeys = "/home/core/.ssh/authorized_keys.d/ignition"
	handKeys     = "/home/core/.ssh/authorized_keys"
	rootKeys     = "/root/.ssh/authorized_keys"
)

// publicKey is a key's line, with its end, and its fingerprint.
type publicKey struct{ line, fingerprint string }

func newPublicKey(t *testing.T, comment string) publicKey {
	raw, _, err := ed25519.GenerateKey(nil)
	rig.Must(t, err)
	key, err := ssh.NewPublicKey(raw)
	rig.Must(t, err)
	return publicKey{strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))) + " " + comment + "\n", ssh.FingerprintSHA256(key)}
}

func (k publicKey) blob() string { return strings.Fields(k.line)[1] }

// byHand is the key as someone else wrote it.
func (k publicKey) byHand() string {
	return `command="echo a b",no-pty ssh-ed25519 ` + k.blob() + " copy\n"
}

func coreKeys(more string, keys ...publicKey) string {
	var quoted []string
	for _, key := range keys {
		quoted = append(quoted, fmt.Sprintf("%q", strings.TrimSpace(key.line)))
	}
	return rig.Config("keys", rig.Ignition("passwd: {users: [{name: core, sshAuthorizedKeys: ["+strings.Join(quoted, ", ")+"]}]}"+more))
}

func awaitFile(t *testing.T, m *rig.Machine, path, want string) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("%s on %s is %q", path, m.Name, want), func() bool { return m.Read(path) == want })
}

func pendingNodes(t *testing.T, f *rig.Fleet) map[string]pb.PendingReason {
	resp, err := f.API.Admin().ListKeys(t.Context(), &pb.ListKeysRequest{})
	rig.Must(t, err)
	pending := map[string]pb.PendingReason{}
	for _, n := range resp.GetPendingNodes() {
		pending[n.GetName()] = n.GetReason()
	}
	return pending
}

func awaitPending(t *testing.T, f *rig.Fleet, want map[string]pb.PendingReason) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint("the nodes that are not done are ", want), func() bool { return maps.Equal(pendingNodes(t, f), want) })
}

func TestARevokedKeyGoesFromEveryFileAndComesBackByteForByte(t *testing.T) {
	t.Parallel()
	f, ann, bob := rig.NewFleet(t), newPublicKey(t, "ann"), newPublicKey(t, "bob")
	f.Apply(rig.Pool("worker", "rollout: {drift: Repair}"), coreKeys("", ann, bob), rig.Config("file", rig.Files(rootKeys, bob.line+ann.line+"# end\n")))
	m := f.Join(1)[0]
	mixed := "# mine\r\n" + ann.byHand() + "\xff junk\n" + strings.TrimSpace(bob.line)
	for path, text := range map[string]string{
		"/etc/ssh/sshd_config": "Include more/*\n", "/etc/ssh/more/a": "Match Address 10.0.0.0/8\n  AuthorizedKeysFile=\"/etc/ssh/the keys/%u\" /etc/all\n",
		handKeys: mixed, "/etc/ssh/the keys/ldap-user": ann.line, "/etc/all": ann.line, "/home/core/dotfiles/keys": ann.line,
		"/home/gone/.ssh/authorized_keys2": ann.line, "/home/core/.ssh/id.pub": ann.line,
	} {
		rig.Write(t, m.Root+path, text, 0o640)
	}
	rig.Must(t, os.Symlink("../dotfiles/keys", m.Root+handKeys+"2"))
	rig.Must(t, syscall.Mkfifo(m.Root+rootKeys+"2", 0o600))
	left := map[string]string{
		lockstepKeys: bob.line, rootKeys: bob.line + "# end\n", handKeys: strings.Replace(mixed, ann.byHand(), "", 1), handKeys + "2": "",
		"/etc/ssh/the keys/ldap-user": "", "/etc/all": "", "/home/gone/.ssh/authorized_keys2": "", "/home/core/.ssh/id.pub": ann.line,
	}
	read := func() map[string]string {
		now := map[string]string{}
		for path := range left {
			now[path] = m.Read(path)
		}
		return now
	}
	before, target := read(), f.Pool("worker").GetTarget()
	events := m.Phases(target)

	rig.Write(t, f.Path("ann.pub"), "\ufeff"+strings.Replace(ann.line, "\n", "\r\n", 1), 0o644)
	rig.Contains(t, f.OK("key", "revoke", f.Path("ann.pub"), "--wait"), ann.fingerprint+" (ann) revoked", "1/1 nodes")
	rig.Equal(t, "the files", read(), left)
	info, err := os.Stat(m.Root + handKeys)
	rig.Must(t, err)
	rig.Equal(t, "the mode", info.Mode(), 0o640)
	rig.Contains(t, f.OK("key", "revoke", ann.fingerprint+"="), "revoked already")
	rig.Contains(t, f.OK("key", "list"), ann.fingerprint, "1/1", "admin", "ann")
	rig.Contains(t, f.OK("audit"), "revoke key "+ann.fingerprint)
	rig.Steadily(t, "nothing drifts or is repaired", func() bool { return len(m.Status().GetDrifted()) == 0 && m.Phases(target) == events })

	t.Log("a daemon with no server takes out a copy that was added while it was down")
	m.Kill()
	f.Server.Kill()
	rig.Write(t, m.Root+"/etc/all", ann.line, 0o640)
	m.Start()
	awaitFile(t, m, "/etc/all", "")
	f.Restart()

	f.OK("key", "unrevoke", ann.fingerprint)
	rig.Eventually(t, "every file is as it was", func() bool { return maps.Equal(read(), before) })
	rig.Equal(t, "the events", m.Phases(target), events)
	f.Run("key", "unrevoke", ann.fingerprint).Refused(t, "is not revoked")
}

func TestARevokedKeyStaysOutThroughAnUpdateItsRollbackAndAnUndo(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f, ann, bob := rig.NewFleet(t), newPublicKey(t, "ann"), newPublicKey(t, "bob")
	file := func(text string) string { return rig.Config("file", rig.Files(rootKeys, text)) }
	f.Apply(coreKeys("", ann), file(ann.line+"# 1\n"))
	m := f.Join(1)[0]
	// The hook holds the update after its switch, and then fails it.
	m.Hook("health", "10-gate", fmt.Sprintf("cd $LOCKSTEP_ROOT; grep -q '# 2' .%s || exit 0\nwhile [ -e %s ]; do sleep 0.02; done; exit 1", rootKeys, m.Gate("health")))
	m.Shut("health")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 3s}"), coreKeys("", ann, bob), file("# 2\n"+ann.line))
	awaitFile(t, m, rootKeys, "# 2\n"+ann.line)
	f.OK("key", "revoke", ann.fingerprint, "--wait")
	rig.Equal(t, "in mid-update", m.Read(rootKeys)+m.Read(lockstepKeys), "# 2\n"+bob.line)
	m.Open("health")
	rig.Eventually(t, "the node rolls back", func() bool {
		if strings.Contains(m.Read(rootKeys)+m.Read(lockstepKeys), ann.blob()) {
			t.Fatal("the rollback has written the revoked key")
		}
		return m.Status().GetPhase() == phase.RolledBack
	})
	rig.Equal(t, "after the rollback", m.Read(rootKeys)+m.Read(lockstepKeys), "# 1\n")
	rig.Equal(t, "what is taken for an edit by hand", strings.Contains(f.OK("get", "events"), "by hand"), false)

	r := f.Run("apply", "--strict", "--wait", "-f", f.File(coreKeys("", bob, ann), file(ann.line+"# 3\n")))
	rig.Equal(t, "the exit code, with "+r.Stderr, r.Code, 0)
	rig.Contains(t, r.Stderr, ann.fingerprint+" of user core is revoked", ann.fingerprint+" in "+rootKeys+" is revoked")
	rig.Equal(t, "after an update", m.Read(rootKeys)+m.Read(lockstepKeys), "# 3\n"+bob.line)
	f.OK("rollout", "undo", "--to", "2", "--wait")
	rig.Equal(t, "after an undo", m.Read(rootKeys)+m.Read(lockstepKeys), "# 1\n")
	rig.Equal(t, "drift", m.Status().GetDrifted(), nil)

	t.Log("a copy that is added to a managed file is taken out, which leaves no drift")
	rig.Write(t, m.Root+rootKeys, "# 1\n"+ann.byHand(), 0o644)
	awaitFile(t, m, rootKeys, "# 1\n")
	rig.Steadily(t, "it stays out", func() bool { return m.Read(rootKeys) == "# 1\n" })
	m.AwaitDrift()
	f.OK("key", "unrevoke", ann.fingerprint)
	awaitFile(t, m, lockstepKeys, ann.line)
	awaitFile(t, m, rootKeys, ann.line+"# 1\n"+ann.byHand())
}

func TestKeyListNeverCallsANodeDoneThatIsNot(t *testing.T) {
	t.Parallel()
	f, ann := rig.NewFleet(t), newPublicKey(t, "ann")
	m := f.Join(2)
	f.Agent("old", f.Token)
	m[0].Kill()
	rig.Write(t, m[1].Root+"/etc/victim", ann.line, 0o644)
	rig.Must(t, os.MkdirAll(filepath.Dir(m[1].Root+handKeys), 0o700))
	rig.Must(t, os.Symlink("../../../etc/victim", m[1].Root+handKeys))
	f.OK("key", "revoke", ann.fingerprint)
	const offline, unsupported = pb.PendingReason_PENDING_REASON_OFFLINE, pb.PendingReason_PENDING_REASON_UNSUPPORTED
	awaitPending(t, f, map[string]pb.PendingReason{"n1": offline, "n2": pb.PendingReason_PENDING_REASON_FAILING, "old": unsupported})
	rig.Contains(t, f.OK("key", "list"), "0/3", "offline", "upgrade lockstep-node", "link to /etc/victim")
	rig.Contains(t, f.OK("key", "list", "-o", "json"), ann.fingerprint, "UNSUPPORTED")
	f.Run("key", "revoke", ann.fingerprint, "--wait", "--timeout", "1s").Refused(t, "timed out", "n1 (offline)")
	rig.Equal(t, "the file behind the link", m[1].Read("/etc/victim"), ann.line)

	rig.Must(t, os.Remove(m[1].Root+handKeys))
	m[0].Start()
	awaitPending(t, f, map[string]pb.PendingReason{"old": unsupported})

	t.Log("a node that is off stays done with the keys that it has acknowledged, until another machine takes its name")
	m[0].Kill()
	f.OK("node", "delete", "old")
	f.OK("key", "revoke", newPublicKey(t, "bob").fingerprint)
	f.OK("key", "revoke", ann.fingerprint, "--wait")
	f.Agent("n1", strings.TrimSpace(f.OK("token", "create", "--replace", "n1")))
	f.Run("key", "revoke", ann.fingerprint, "--wait", "--timeout", "1s").Refused(t, "n1 (its daemon cannot revoke keys")
}

func TestARestoreLosesNoRevocation(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	f, ann, bob, cat, dan := e.Fleet, newPublicKey(t, "ann"), newPublicKey(t, "bob"), newPublicKey(t, "cat"), newPublicKey(t, "dan")
	f.Apply(coreKeys("", ann, bob, cat, dan), rig.Config("file", rig.Files(rootKeys, ann.line+"# kept\n")))
	m := f.Join(2)
	f.Settle()
	f.OK("key", "revoke", bob.fingerprint, cat.fingerprint, dan.fingerprint, "--wait")
	f.OK("key", "unrevoke", bob.fingerprint)
	backUp(t, f)
	// Only n1 hears that ann is revoked, that bob is revoked again, and that cat and dan no longer are.
	m[1].Kill()
	f.OK("key", "revoke", ann.fingerprint, bob.fingerprint)
	f.OK("key", "unrevoke", cat.fingerprint, dan.fingerprint)
	awaitFile(t, m[0], lockstepKeys, cat.line+dan.line)
	m[0].Kill()
	loseDisk(t, f)
	restore(t, f)
	token := e.token()
	e.refused(e.url, token, "", http.StatusServiceUnavailable, "just restored")
	f.OK("key", "revoke", dan.fingerprint) // The unrevoke that n1 will hand back is older than this.

	m[0].Start()
	m[1].Start()
	awaitPending(t, f, map[string]pb.PendingReason{})
	for _, machine := range m {
		awaitFile(t, machine, lockstepKeys, cat.line)
		awaitFile(t, machine, rootKeys, "# kept\n")
	}
	rig.Contains(t, f.OK("audit"), "node n1 hands back")

	f.OK("rollout", "resume", "worker")
	var body string
	rig.Eventually(t, "first boot is served", func() (ok bool) {
		code, got := e.get(e.url, token, "")
		body = got
		return code == http.StatusOK
	})
	users := e.parse(body).Passwd.Users
	rig.Equal(t, "the keys at first boot", fmt.Sprint(users[len(users)-1].SSHAuthorizedKeys), "["+strings.TrimSpace(cat.line)+"]")
	rig.Contains(t, body, `"data:;base64,`+base64.StdEncoding.EncodeToString([]byte("# kept\n"))+`"`)
}

func TestAKeyThatAKeptConfigDropsGoesWhoeverPutItThere(t *testing.T) {
	t.Parallel()
	f, ann, bob, cat, own := rig.NewFleet(t), newPublicKey(t, "ann"), newPublicKey(t, "bob"), newPublicKey(t, "cat"), newPublicKey(t, "own")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 1s}"))
	m := f.Machine("n1")
	hand := ann.byHand() + own.line + bob.byHand()
	rig.Write(t, m.Root+handKeys, hand, 0o600)
	rig.Write(t, m.Root+lockstepKeys, ann.byHand()+own.line, 0o600)
	rig.Write(t, m.Root+rootKeys, cat.byHand()+ann.line, 0o600)
	m.Hook("health", "10-bad", "! test -e $LOCKSTEP_ROOT/etc/bad")
	m.Start()
	m.Await(phase.Done)
	f.Roll(coreKeys("", ann), rig.Config("file", rig.Files(rootKeys, cat.line)))

	t.Log("an update that is rolled back drops nothing, and what only it named stays")
	f.Apply(coreKeys(", storage: {files: [{path: /etc/bad}]}", bob))
	m.Await(phase.RolledBack)
	rig.Equal(t, "the keys by hand", m.Read(handKeys), hand)

	f.Roll(coreKeys("", cat))
	rig.Equal(t, "the keys by hand, once ann is dropped", m.Read(handKeys), own.line+bob.byHand())
	f.OK("rollout", "undo", "--to", "2", "--wait")
	rig.Equal(t, "the files after an undo to before any key was named", []string{m.Read(handKeys), m.Read(lockstepKeys), m.Read(rootKeys)},
		[]string{own.line + bob.byHand(), own.line, ann.line})
}

func TestADroppedKeyComesBackNeitherFromBeingSetAsideNorByAnUnrevoke(t *testing.T) {
	t.Parallel()
	f, ann, bob, own := rig.NewFleet(t), newPublicKey(t, "ann"), newPublicKey(t, "bob"), newPublicKey(t, "own")
	config := func(exclusive bool, keys ...publicKey) string {
		var lines []string
		for _, key := range keys {
			lines = append(lines, strings.TrimSpace(key.line))
		}
		return fmt.Sprintf("variant: lockstep\nversion: 1.0.0\nname: keys\npools: [worker]\npasswd: {users: [{name: core, ssh_keys_exclusive: %t, ssh_authorized_keys: [%s]}]}\n",
			exclusive, strings.Join(lines, ", "))
	}
	m := f.Join(1)[0]
	rig.Write(t, m.Root+handKeys, ann.byHand()+bob.byHand()+own.line, 0o600)
	f.Roll(config(true, ann, bob, own))
	f.Roll(config(true, bob, own))
	f.OK("key", "revoke", bob.fingerprint, own.fingerprint, "--wait")
	f.Roll(config(false, bob, own))
	rig.Equal(t, "the keys by hand", m.Read(handKeys), "")
	f.Roll(config(false, own))
	f.OK("key", "unrevoke", bob.fingerprint, own.fingerprint)
	awaitFile(t, m, handKeys, own.line)
	awaitFile(t, m, lockstepKeys, own.line)
}

// keysVariant is a config of the variant that has templates and exclusive keys.
func keysVariant(body string) string {
	return "variant: lockstep\nversion: 1.0.0\nname: keys\npools: [worker]\n" + body + "\n"
}

func keyFile(path, text string) string {
	return fmt.Sprintf("storage: {files: [{path: %s, contents: {inline: %q}}]}", path, text)
}

func userKeys(user, more string, key publicKey) string {
	return fmt.Sprintf("passwd: {users: [{name: %s, ssh_authorized_keys: [%q], %s}]}", user, strings.TrimSpace(key.line), more)
}

func TestADroppedKeyStaysOutOfEveryFileThatItsUserCouldLogInBy(t *testing.T) {
	long.Test(t)
	t.Parallel()
	ann, own := newPublicKey(t, "ann"), newPublicKey(t, "own")
	const elsewhere, second = "/etc/ssh/keys/core", handKeys + "2"
	for _, c := range []struct {
		name, file string
		// The file is written by hand after this many of the configs.
		after   int
		configs []string
	}{
		{"a file that only the machine's own sshd_config names", elsewhere, 0, []string{keyFile(elsewhere, ann.line), keyFile(elsewhere, "# none\n"), ""}},
		{"a file that is taken over as the key is dropped", second, 0, []string{userKeys("core", "", ann), keyFile(second, "# none\n"), ""}},
		{"a file outside the home, which a config holds meanwhile", elsewhere, 0,
			[]string{userKeys("core", "", ann) + "\n" + keyFile(elsewhere, "# none\n"), keyFile(elsewhere, "# none\n"), ""}},
		{"a home outside /home, whose user comes back", "/srv/app/.ssh/authorized_keys", 1,
			[]string{userKeys("ann", "home_dir: /srv/app", ann), "", "passwd: {users: [{name: ann, home_dir: /srv/app}]}"}},
		{"a home of another name", "/home/a.smith/.ssh/authorized_keys", 1, []string{userKeys("ann", "home_dir: /home/a.smith", ann), ""}},
		{"a config's file that was edited by hand", second, 1,
			[]string{userKeys("core", "", ann) + "\n" + keyFile(second, own.line), keyFile(second, own.line)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := rig.NewFleet(t)
			m := f.Join(1)[0]
			rig.Write(t, m.Root+"/etc/ssh/sshd_config", "AuthorizedKeysFile /etc/ssh/keys/%u\n", 0o644)
			for i, config := range c.configs {
				if i == c.after {
					rig.Write(t, m.Root+c.file, ann.byHand()+own.line, 0o644)
				}
				f.Roll(keysVariant(config))
			}
			rig.Equal(t, c.file, m.Read(c.file), own.line)
		})
	}
}

func TestARevokedKeyIsAddedToAndDroppedFromAFileHoweverAConfigWritesIt(t *testing.T) {
	long.Test(t)
	t.Parallel()
	ann, bob := newPublicKey(t, "ann"), newPublicKey(t, "bob")
	for name, write := range map[string]func(f *rig.Fleet, text string) string{
		"plain": func(_ *rig.Fleet, text string) string { return keyFile(rootKeys, text) },
		"appended": func(_ *rig.Fleet, text string) string {
			return fmt.Sprintf("storage: {files: [{path: %s, append: [{inline: %q}]}]}", rootKeys, text)
		},
		"values": func(_ *rig.Fleet, text string) string {
			return fmt.Sprintf("values: {admins: {keys: [%q]}}\n", text) +
				"storage: {files: [{path: " + rootKeys + ", template: true, contents: {inline: '{{ index .Values.admins.keys 0 }}'}}]}"
		},
		"node_values": func(_ *rig.Fleet, text string) string {
			return fmt.Sprintf("node_values: {n1: {keys: %q}}\n", text) +
				"storage: {files: [{path: " + rootKeys + ", template: true, contents: {inline: '{{ .Values.keys }}'}}]}"
		},
		"secret": func(f *rig.Fleet, text string) string {
			f.SetSecret("keys", text, "--pool", "worker")
			return "storage: {files: [{path: " + rootKeys + ", contents: {secret: keys}}]}"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := rig.NewFleet(t)
			m := f.Join(1)[0]
			roll := func(text string) {
				t.Helper()
				r := f.Run("apply", "--wait", "-f", f.File(keysVariant(write(f, text))))
				rig.Equal(t, "the exit code, with "+r.Stderr, r.Code, 0)
				f.Settle()
				rig.Equal(t, "the file", m.Read(rootKeys), bob.line)
				rig.Equal(t, "drift", m.Status().GetDrifted(), nil)
				rig.Equal(t, "whether there is a notice in "+r.Stderr, strings.Contains(r.Stderr, ann.fingerprint), text != bob.line && name != "secret")
			}
			roll(bob.line)
			f.OK("key", "revoke", ann.fingerprint, "--wait")
			roll(ann.line + bob.line)
			roll(bob.line)
			rig.Write(t, m.Root+handKeys, ann.line, 0o600)
			awaitFile(t, m, handKeys, "")
			f.OK("key", "unrevoke", ann.fingerprint)
			awaitFile(t, m, handKeys, ann.line)
			rig.Steadily(t, "the dropped key stays out", func() bool { return m.Read(rootKeys) == bob.line })
		})
	}
}
