//go:build realhost

package realhost

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// secureEtcd runs a member that answers to the manual's three names, and asks for the client certificate that it leaves in dir.
// It returns the lines for /etc/hosts.
func secureEtcd(t *testing.T, host, dir string) string {
	path := func(name string) string { return filepath.Join(dir, name) }
	caText, caKey, err := pki.NewAuthority(time.Now())
	rig.Must(t, err)
	ca, err := pki.LoadAuthority(caText, caKey)
	rig.Must(t, err)
	member, err := ca.IssueServer([]string{"etcd-1", "etcd-2", "etcd-3"}, time.Now())
	rig.Must(t, err)
	memberKey, err := x509.MarshalPKCS8PrivateKey(member.PrivateKey)
	rig.Must(t, err)
	certificate, clientKey, err := ca.IssueUser(pki.Identity{Role: pki.Admin, Name: "lockstep"}, time.Now(), time.Now().Add(time.Hour))
	rig.Must(t, err)
	for name, text := range map[string][]byte{
		"ca.crt": caText, "client.crt": certificate, "client.key": clientKey,
		"member.crt": pki.EncodeCertificate(member.Leaf), "member.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: memberKey}),
	} {
		rig.Write(t, path(name), string(text), 0o600)
	}

	cfg, address := embed.NewConfig(), []url.URL{{Scheme: "https", Host: host + ":2379"}}
	cfg.Dir, cfg.LogLevel, cfg.EnableGRPCGateway = filepath.Join(t.TempDir(), "etcd"), "fatal", false
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls, cfg.ListenPeerUrls = address, address, nil
	tls := &cfg.ClientTLSInfo
	tls.CertFile, tls.KeyFile, tls.TrustedCAFile, tls.ClientCertAuth = path("member.crt"), path("member.key"), path("ca.crt"), true
	etcd, err := embed.StartEtcd(cfg)
	rig.Must(t, err)
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	return host + " etcd-1 etcd-2 etcd-3\n"
}

// buildImage returns the files of the server's image.
func buildImage(t *testing.T) string {
	dir := t.TempDir()
	rig.Equal(t, "the image's user, and the owner of its data", bash(t, checkout(t), `
		buildah() { command buildah --log-level error --root "$DIR/store" --runroot "$DIR/run" --storage-driver vfs "$@"; }
		buildah build --quiet -f deploy/Containerfile -t lockstep dist >/dev/null
		buildah inspect --format '{{.OCIv1.Config.User}}' lockstep; echo
		cp -al "$(buildah mount "$(buildah from --pull-never lockstep)")" "$DIR/root"
		stat -c %u:%g "$DIR/root/var/lib/lockstep-server"`, "DIR="+dir), "65532:65532\n65532:65532")
	return filepath.Join(dir, "root")
}

// serverPod is a pod's one container, as a process that sees only the image and its volumes.
type serverPod struct {
	*corev1.Pod
	root, ip string
	env      []string
	process  *exec.Cmd
}

// command prepares a run of a program in the container.
func (p *serverPod) command(words ...string) *exec.Cmd {
	user := p.Spec.SecurityContext
	return &exec.Cmd{Path: "/usr/bin/" + words[0], Args: words, Dir: "/", Env: p.env, SysProcAttr: &syscall.SysProcAttr{
		Chroot: p.root, Pdeathsig: syscall.SIGKILL,
		Credential: &syscall.Credential{Uid: uint32(*user.RunAsUser), Gid: uint32(*user.RunAsGroup), Groups: []uint32{uint32(*user.FSGroup)}},
	}}
}

func (p *serverPod) passes(probe *corev1.Probe) bool {
	ports := p.Spec.Containers[0].Ports
	port := ports[slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return port.Name == probe.HTTPGet.Port.StrVal })]
	resp, err := (&http.Client{Timeout: time.Second}).Get(fmt.Sprint("http://", p.ip, ":", port.ContainerPort, probe.HTTPGet.Path))
	return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
}

func (c *cluster) mountVolumes(p *serverPod) {
	t := c.t
	for _, mount := range p.Spec.Containers[0].VolumeMounts {
		volume := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		dir := filepath.Join(p.root, mount.MountPath)
		if volume.Secret == nil {
			rig.Must(t, os.Chmod(dir, 0o777))
			continue
		}
		secret, err := c.CoreV1().Secrets(p.Namespace).Get(t.Context(), volume.Secret.SecretName, metav1.GetOptions{})
		rig.Must(t, err)
		for name, data := range secret.Data {
			rig.Write(t, filepath.Join(dir, name), string(data), fs.FileMode(*volume.Secret.DefaultMode))
			rig.Must(t, os.Chown(filepath.Join(dir, name), 0, int(*p.Spec.SecurityContext.FSGroup)))
		}
	}
	account := filepath.Join(p.root, "var/run/secrets/kubernetes.io/serviceaccount")
	rig.Write(t, account+"/token", c.kubectl("-n", p.Namespace, "create", "token", p.Spec.ServiceAccountName), 0o644)
	rig.Write(t, account+"/ca.crt", rig.Read(c.ca), 0o644)
}

// startPod plays the scheduler and the kubelet for one pod that waits for them. Pods share the tests' network, so the one change
// to the arguments is that each listens on an address of its own.
func (c *cluster) startPod(image, hosts, node string) *serverPod {
	t, pods := c.t, c.CoreV1().Pods("lockstep")
	p := &serverPod{root: filepath.Join(t.TempDir(), "root")}
	rig.Eventually(t, "the deployment makes a pod", func() bool {
		list, err := pods.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName="})
		if rig.Must(t, err); len(list.Items) > 0 {
			p.Pod = &list.Items[0]
		}
		return p.Pod != nil
	})
	rig.Must(t, pods.Bind(t.Context(), &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: p.Name}, Target: corev1.ObjectReference{Name: node}}, metav1.CreateOptions{}))
	run(t, "cp", "-al", image, p.root)
	rig.Write(t, filepath.Join(p.root, "etc/hosts"), hosts, 0o644)
	c.mountVolumes(p)

	p.ip, _, _ = net.SplitHostPort(rig.FreeAddress(t))
	host, port, _ := net.SplitHostPort(c.address)
	p.env = []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port, "LOCKSTEP_CONFIG=/var/lib/lockstep-server/admin.yaml"}
	container, replace := p.Spec.Containers[0], []string{"listen=:", "listen=" + p.ip + ":"}
	for _, variable := range container.Env {
		from := variable.ValueFrom.ConfigMapKeyRef
		settings, err := c.CoreV1().ConfigMaps(p.Namespace).Get(t.Context(), from.Name, metav1.GetOptions{})
		rig.Must(t, err)
		replace = append(replace, "$("+variable.Name+")", settings.Data[from.Key])
	}
	p.process = p.command("lockstep")
	for _, arg := range container.Args {
		p.process.Args = append(p.process.Args, strings.NewReplacer(replace...).Replace(arg))
	}
	log, err := os.Create(p.root + ".log")
	rig.Must(t, err)
	p.process.Stdin, p.process.Stdout, p.process.Stderr = strings.NewReader(""), log, log
	rig.Must(t, p.process.Start())
	t.Cleanup(func() {
		if _, _, _ = p.process.Process.Kill(), p.process.Wait(), log.Close(); t.Failed() {
			t.Logf("%s:\n%s", p.Name, rig.Read(log.Name()))
		}
	})
	rig.Eventually(t, p.Name+" passes its probes", func() bool {
		return p.passes(container.StartupProbe) && p.passes(container.LivenessProbe) && p.passes(container.ReadinessProbe)
	})
	_, err = pods.Patch(t.Context(), p.Name, types.MergePatchType,
		[]byte(`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`), metav1.PatchOptions{}, "status")
	rig.Must(t, err)
	return p
}

// stopEvicted waits until one of some pods is evicted, stops it, and returns the others.
func (c *cluster) stopEvicted(running []*serverPod) []*serverPod {
	t, pods := c.t, c.CoreV1().Pods("lockstep")
	evicted := func(p *serverPod) bool {
		now, err := pods.Get(t.Context(), p.Name, metav1.GetOptions{})
		rig.Must(t, err)
		return now.DeletionTimestamp != nil
	}
	rig.Eventually(t, "a server is evicted", func() bool { return slices.ContainsFunc(running, evicted) })
	i := slices.IndexFunc(running, evicted)
	p, others := running[i], slices.Delete(slices.Clone(running), i, i+1)
	rig.Must(t, p.process.Process.Signal(syscall.SIGTERM))
	rig.Must(t, p.process.Wait())
	rig.Must(t, pods.Delete(t.Context(), p.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	rig.Steadily(t, "the budget keeps the other servers", func() bool { return !slices.ContainsFunc(others, evicted) })
	return others
}

func TestServersInTheCluster(t *testing.T) {
	t.Parallel()
	image, c, dir := buildImage(t), startCluster(t), t.TempDir()
	c.addNode("n1", nil)
	c.addNode("n2", nil)
	host, _, _ := net.SplitHostPort(rig.FreeAddress(t))
	hosts := secureEtcd(t, host, filepath.Join(dir, "fleet"))
	run(t, "cp", "-r", "../../deploy", dir)
	const page = "docs/reference/kubernetes.md"
	overlay := manual.Read(t, manual.Cluster).Next(page, "Servers in the cluster")
	if said := bash(t, dir, overlay, "KUBECONFIG="+c.admin, "KUBECACHEDIR="+dir); strings.Contains(said, "Warning") {
		t.Fatal(said)
	}
	bash(t, dir, "rm fleet/{seal,client}.key; kubectl apply -k fleet", "KUBECONFIG="+c.admin, "KUBECACHEDIR="+dir) // An upgrade needs no key.
	refused := rig.Execute(t, exec.Command("kubectl", "--kubeconfig", c.admin, "--cache-dir", dir, "-n", "lockstep", "run", "lax", "--image", "none"))
	refused.Refused(t, `violates PodSecurity "restricted`)

	onNode := []*serverPod{c.startPod(image, hosts, "n1"), c.startPod(image, hosts, "n1")}
	other := c.startPod(image, hosts, "n2")
	rig.Equal(t, "the image", other.Spec.Containers[0].Image, "registry.example.com/lockstep:1.0.0")
	rig.Equal(t, "the Service's pods", len(strings.Fields(c.kubectl("-n", "lockstep", "get", "pods", "-o", "name", "-l", c.kubectl("-n", "lockstep",
		"get", "service", "lockstep", "-o", `go-template={{range $k, $v := .spec.selector}}{{$k}}={{$v}}{{end}}`)))), 3)
	admin := func(stdin string, words ...string) string {
		t.Helper()
		cmd := other.command(append([]string{"lockstep"}, words...)...)
		cmd.Stdin = strings.NewReader(stdin)
		r := rig.Execute(t, cmd)
		rig.Equal(t, "exit code, after "+r.Stdout+r.Stderr, r.Code, 0)
		return strings.TrimSpace(r.Stdout)
	}

	_, inPod, _ := strings.Cut(manual.Find(t, "sh", page, "A client config"), "exec deploy/lockstep -- lockstep ")
	inPod, _, _ = strings.Cut(inPod, ">")
	config := filepath.Join(dir, "lockstep.yaml")
	rig.Write(t, config, admin("", strings.Fields(inPod)...), 0o600)
	user, err := client.LoadConfig(config)
	rig.Must(t, err)
	rig.Equal(t, "the first address in a user's config", user.Servers[0], "lockstep.example.com:7443")
	rig.Contains(t, rig.Execute(t, rig.Command(t, "lockstep", "--config", config, "user", "list")).Stdout, "alice")

	t.Log("a node is drained by the servers that run on it")
	admin(rig.Config("a", rig.Files("/etc/a", "one")), "apply", "-f", "-")
	servers := onNode[0].ip + ":7443," + onNode[1].ip + ":7443," + other.ip + ":7443" // In place of the load balancer.
	rig.NewProcess(t, filepath.Join(dir, "n1.log"), "lockstep-node", "run", "--server", servers, "--token", admin("", "token", "create"),
		"--name", "n1", "--root", filepath.Join(dir, "n1"), "--sandbox").Start()
	for len(onNode) > 0 {
		onNode = c.stopEvicted(onNode)
		rig.Equal(t, "cordoned", len(onNode) == 0 || c.cordoned("n1"), true)
		c.startPod(image, hosts, "n2")
	}
	admin("", "rollout", "status", "worker", "--wait")
	rig.Equal(t, "the file", rig.Read(filepath.Join(dir, "n1/etc/a")), "one")
	rig.Equal(t, "cordoned", c.cordoned("n1"), false)

	t.Log("to remove the servers leaves the seal key")
	c.kubectl("delete", "-k", filepath.Join(dir, "fleet"), "--wait=false")
	rig.Equal(t, "the namespace", c.kubectl("get", "namespace", "lockstep", "-o", "jsonpath={.status.phase}"), "Active")
	rig.Contains(t, c.kubectl("-n", "lockstep", "get", "secrets"), "lockstep-seal-key")
}
