//go:build realhost

package realhost

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// cluster is a real kube-apiserver and the controllers of deployments and their budgets, with the test as every kubelet.
type cluster struct {
	kubernetes.Interface
	t *testing.T
	// kubeconfig has the token of the manifests' service account, and admin may do anything.
	kubeconfig, admin  string
	address, ca, token string
	// startScheduler starts the real one, for a test that does not place its pods itself.
	startScheduler func()
}

func startCluster(t *testing.T, apiServerFlags ...string) *cluster {
	dir, address := t.TempDir(), rig.FreeAddress(t)
	path := func(name string) string { return filepath.Join(dir, name) }
	start := func(program string, args ...string) {
		log, err := os.Create(path(program + ".log"))
		rig.Must(t, err)
		cmd := exec.Command(program, args...)
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		rig.Must(t, cmd.Start())
		t.Cleanup(func() {
			_, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close()
			if said := rig.Read(log.Name()); t.Failed() {
				t.Logf("%s:\n%s", program, said[max(len(said)-1500, 0):])
			}
		})
	}
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	rig.Must(t, err)
	rig.Write(t, path("key"), string(key), 0o600)
	rig.Write(t, path("tokens"), "admin-token,admin,1,system:masters\n", 0o600)
	configure := func(user, token string) {
		rig.Write(t, path(user), fmt.Sprintf("apiVersion: v1\nkind: Config\ncurrent-context: c\n"+
			"contexts: [{name: c, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {token: %q}}]\n"+
			"clusters: [{name: c, cluster: {server: \"https://%s\", certificate-authority: %q}}]\n", token, address, path("apiserver.crt")), 0o600)
	}
	configure("admin", "admin-token")
	host, port, _ := net.SplitHostPort(address)
	start("kube-apiserver", append(apiServerFlags, "--etcd-servers="+rig.StartEtcd(t), "--bind-address="+host, "--secure-port="+port, "--advertise-address="+host,
		"--endpoint-reconciler-type=none", "--cert-dir="+dir, "--token-auth-file="+path("tokens"), "--authorization-mode=RBAC",
		"--service-cluster-ip-range=10.96.0.0/24", "--service-account-key-file="+path("key"), "--service-account-signing-key-file="+path("key"),
		"--service-account-issuer=https://"+address, "--disable-admission-plugins=ServiceAccount")...)

	c := &cluster{t: t, kubeconfig: path("lockstep"), admin: path("admin"), address: address, ca: path("apiserver.crt")}
	// A client that finds the file still empty trusts no one for five minutes, and so does every later client of that file.
	rig.Eventually(t, "the API server has written its certificate", func() bool {
		_, err := cert.CertsFromFile(c.ca)
		return err == nil
	})
	config, err := clientcmd.BuildConfigFromFlags("", c.admin)
	rig.Must(t, err)
	config.QPS = -1
	c.Interface, err = kubernetes.NewForConfig(config)
	rig.Must(t, err)
	rig.Eventually(t, "the API server is ready", func() bool {
		err := c.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error()
		if err == nil {
			_, err = c.CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{})
		}
		return err == nil
	})
	start("kube-controller-manager", "--kubeconfig="+path("admin"), "--leader-elect=false", "--secure-port=0", "--controllers=disruption,deployment,replicaset")
	c.startScheduler = func() {
		start("kube-scheduler", "--kubeconfig="+path("admin"), "--leader-elect=false", "--secure-port=0")
	}
	c.kubectl("apply", "-f", "../../deploy/kubernetes/namespace.yaml", "-f", "../../deploy/kubernetes/access.yaml")
	c.token = c.kubectl("-n", "lockstep", "create", "token", "lockstep")
	configure("lockstep", c.token)

	var kubelet sync.WaitGroup
	kubelet.Go(func() { c.playKubelet(t.Context()) })
	t.Cleanup(kubelet.Wait)
	return c
}

// kubectl runs as the admin.
func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return run(c.t, "kubectl", append([]string{"--kubeconfig", c.admin, "--cache-dir", c.admin + ".cache"}, args...)...)
}

// playKubelet marks new pods Ready, and removes those that are terminating. What fails is done in the next round.
func (c *cluster) playKubelet(ctx context.Context) {
	for pods := c.CoreV1().Pods("default"); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		list, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		for _, pod := range list.Items {
			if pod.DeletionTimestamp != nil {
				_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
			} else if pod.Spec.NodeName != "" && pod.Status.Phase != corev1.PodRunning {
				_, _ = pods.Patch(ctx, pod.Name, types.MergePatchType,
					[]byte(`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`), metav1.PatchOptions{}, "status")
			}
		}
	}
}

// addNode adds a node that a sandbox may drain.
func (c *cluster) addNode(name string, labels map[string]string) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Labels = map[string]string{"lockstep/sandbox": "true"}
	maps.Copy(node.Labels, labels)
	_, err := c.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{})
	rig.Must(c.t, err)
	c.setReady(name, "True")
}

func (c *cluster) patchNode(name, patch string, subresource ...string) {
	_, err := c.CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	rig.Must(c.t, err)
}

func (c *cluster) setReady(name, status string) {
	c.patchNode(name, fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status), "status")
}

func (c *cluster) cordoned(name string) bool {
	node, err := c.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	rig.Must(c.t, err)
	return node.Spec.Unschedulable
}

func (c *cluster) addPod(name, node string, owners ...metav1.OwnerReference) {
	_, err := c.CoreV1().Pods("default").Create(c.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}, OwnerReferences: owners},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "none"}}},
	}, metav1.CreateOptions{})
	rig.Must(c.t, err)
}

func (c *cluster) pods() (names []string) {
	list, err := c.CoreV1().Pods("default").List(c.t.Context(), metav1.ListOptions{})
	rig.Must(c.t, err)
	for _, pod := range list.Items {
		names = append(names, pod.Name)
	}
	return names
}
