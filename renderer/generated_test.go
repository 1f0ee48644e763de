package renderer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"sigs.k8s.io/yaml"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

const (
	kubeletPath   = "/etc/kubernetes/kubelet.conf.d/50-kubeletconfig.conf"
	kubeletHeader = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	crioPrefix    = "/etc/crio/crio.conf.d/20-ctrcfg-"
)

func forPool(name string) string {
	return fmt.Sprintf(`machineConfigPoolSelector: {matchLabels: {pools.operator.machineconfiguration.openshift.io/%s: ""}}, `, name)
}

func kubeletObject(name, spec string) string {
	return header + "kind: KubeletConfig\nmetadata: {name: " + name + "}\nspec: {" + spec + "}\n"
}

func runtimeObject(name, pool, fields string) string {
	return header + "kind: ContainerRuntimeConfig\nmetadata: {name: " + name + "}\nspec: {" + forPool(pool) +
		"containerRuntimeConfig: {" + fields + "}}\n"
}

// dropins merges configs, and maps the paths of the files to their text.
func dropins(t *testing.T, objects *renderer.Objects, configs []*renderer.Config) (map[string]string, renderer.Diagnostics) {
	t.Helper()
	rendered, found := renderer.Render(configs)
	if rendered == nil {
		t.Fatal(found)
	}
	texts := map[string]string{}
	for _, file := range rendered.Spec.GetFiles() {
		texts[file.GetPath()] = string(objects.Contents[file.GetContents().GetDigest()])
	}
	return texts, found
}

const kubeletOfEveryType = `logLevel: "4", tlsSecurityProfile: {type: Modern, modern: {}}, kubeletConfig: {
  kind: KubeletConfiguration, maxPods: "500", failSwapOn: "false", readOnlyPort: 0, memoryThrottlingFactor: "0.80",
  systemReserved: {cpu: 1, memory: 1Gi}, evictionHard: {nodefs.available: 10%}, cpuManagerPolicyOptions: {full-pcpus-only: true},
  featureGates: {A: "true"}, reservedSystemCPUs: 0, resolvConf: "", enforceNodeAllocatable: [], clusterDomain: "no",
  reservedMemory: [{numaNode: "0", limits: {memory: 1100Mi}}], staticPodURLHeader: {X-A: ["é\n"]}, imageMinimumGCAge: 5m,
  syncFrequency: 0s, containerRuntimeEndpoint: "", authentication: {anonymous: {}, webhook: {cacheTTL: 0s}}}`

const runtimeOfEveryField = `pidsLimit: "2048", logSizeMax: 50Mi, logLevel: debug, defaultRuntime: runc, overlaySize: 8G,
  additionalImageStores: [{path: /a}, {path: /b}], additionalLayerStores: [{path: /c}], additionalArtifactStores: [{path: /d}]`

// These bytes are in the hash of rendered configs: to change them reboots fleets.
func TestDropinsAreGolden(t *testing.T) {
	objects := read(t, kubeletObject("a", forPool("worker")+kubeletOfEveryType)+runtimeObject("a", "worker", runtimeOfEveryField))
	got, _ := dropins(t, objects, objects.Configs)
	equal(t, got, map[string]string{
		kubeletPath: kubeletHeader + `clusterDomain: "no"
cpuManagerPolicyOptions:
  full-pcpus-only: "true"
enforceNodeAllocatable: []
evictionHard:
  nodefs.available: "10%"
failSwapOn: false
featureGates:
  A: true
imageMinimumGCAge: "5m"
logging:
  verbosity: 4
maxPods: 500
memoryThrottlingFactor: 0.8
readOnlyPort: 0
reservedMemory:
  - limits:
      memory: "1100Mi"
    numaNode: 0
reservedSystemCPUs: "0"
resolvConf: ""
staticPodURLHeader:
  X-A:
    - "\u00e9\u000a"
systemReserved:
  cpu: "1"
  memory: "1Gi"
tlsMinVersion: VersionTLS13
`,
		crioPrefix + "additionalArtifactStores.conf": "[crio.runtime]\nadditional_artifact_stores = [\"/d\"]\n",
		crioPrefix + "additionalImageStores.conf":    "[crio]\nstorage_option = [\"overlay.imagestore=/a\", \"overlay.imagestore=/b\"]\n",
		crioPrefix + "additionalLayerStores.conf":    "[crio]\nstorage_option = [\"overlay.additionallayerstore=/c:ref\"]\n",
		crioPrefix + "defaultRuntime.conf":           "[crio.runtime]\ndefault_runtime = \"runc\"\n",
		crioPrefix + "logLevel.conf":                 "[crio.runtime]\nlog_level = \"debug\"\n",
		crioPrefix + "logSizeMax.conf":               "[crio.runtime]\nlog_size_max = 52428800\n",
		crioPrefix + "overlaySize.conf":              "[crio]\nstorage_option = [\"overlay.size=8G\"]\n",
		crioPrefix + "pidsLimit.conf":                "[crio.runtime]\npids_limit = 2048\n",
	})
}

func TestDropinValues(t *testing.T) {
	profile := func(p string) string { return kubeletObject("a", forPool("worker")+"tlsSecurityProfile: {"+p+"}") }
	for text, want := range map[string]string{
		runtimeObject("a", "worker", `overlaySize: 1Gi, logSizeMax: "0"`): `["overlay.size=1073741824"]`,
		runtimeObject("a", "worker", `overlaySize: "0", logSizeMax: -1`):  "log_size_max = -1\n",
		profile("type: Intermediate"):                                     "CHACHA20_POLY1305_SHA256\ntlsMinVersion: VersionTLS12\n",
		profile("old: {}"):                                                "3DES_EDE_CBC_SHA\ntlsMinVersion: VersionTLS10\n",
		profile("type: Custom, custom: {minTLSVersion: VersionTLS11, ciphers: [DHE-X, AES128-SHA]}"): "" +
			"tlsCipherSuites:\n  - TLS_RSA_WITH_AES_128_CBC_SHA\ntlsMinVersion: VersionTLS11\n",
	} {
		objects := read(t, text)
		got, _ := dropins(t, objects, objects.Configs)
		equal(t, len(got), 1)
		contains(t, got[objects.Configs[0].Paths()[0]], want)
	}
}

func TestGeneratedFindings(t *testing.T) {
	spec := func(s string) string { return kubeletObject("a", forPool("worker")+s) }
	settings := func(s string) string { return spec("kubeletConfig: {" + s + "}") }
	crio := func(s string) string { return runtimeObject("a", "worker", s) }
	for _, c := range []struct{ text, want string }{
		{spec(""), "in.yaml:5: notice: spec: this is written to " + kubeletPath + ", and blocks a node unless its kubelet is started with --config-dir="},
		{spec("autoSizingReserved: true"), "warning: spec.autoSizingReserved: ignored"},
		{spec("logLevel: 11"), "error: spec.logLevel: the number is out of range"},
		{spec("maxPods: 1"), "warning: spec.maxPods: unknown key"},
		{spec("logLevel: 2, kubeletConfig: {logging: {verbosity: 3}}"), "warning: spec.logLevel: this overrides"},
		{spec("tlsSecurityProfile: {type: New}"), "error: spec.tlsSecurityProfile.type"},
		{spec("tlsSecurityProfile: {type: Old, custom: {ciphers: [a]}}"), "warning: spec.tlsSecurityProfile.custom: ignored"},
		{spec("tlsSecurityProfile: {custom: {ciphers: [DHE-X]}}"), `ciphers[0]: ignored, as the kubelet has no cipher "DHE-X"`},
		{spec("tlsSecurityProfile: {type: Modern}, kubeletConfig: {tlsMinVersion: VersionTLS12}"), "kubeletConfig.tlsMinVersion overrides"},
		{settings("maxPod: 1"), `warning: spec.kubeletConfig.maxPod: unknown key, ignored; did you mean "maxPods"?`},
		{settings("zzzz: 1"), "unknown key, ignored; if your kubelet has it"},
		{settings("authentication: {anonymus: {enabled: false}}"), `did you mean "anonymous"?`},
		{settings("MaxPods: 1"), `warning: spec.kubeletConfig.MaxPods: the key is in the wrong case`},
		{settings("maxPods: many"), "error: spec.kubeletConfig.maxPods"},
		{settings("maxPods: 3000000000"), "error: spec.kubeletConfig.maxPods: the number is out of range"},
		{settings("syncFrequency: 30"), "error: spec.kubeletConfig.syncFrequency: this is not a duration"},
		{settings("syncFrequency: 0s, logging: {flushFrequency: 0}"), "keeps what it has: logging.flushFrequency, syncFrequency"},
		{settings("evictionHard: [a]"), "error: spec.kubeletConfig.evictionHard"},
		{settings("systemReserved: {memory: 1GB}"), "warning: spec.kubeletConfig.systemReserved.memory: this is not a quantity"},
		{settings("memoryManagerPolicy: static"), `did you mean "Static"?`},
		{kubeletObject("a", "machineConfigPoolSelector: {}"), "warning: spec.machineConfigPoolSelector: the selector is empty"},
		{kubeletObject("a", "logLevel: 1"), "warning: spec.machineConfigPoolSelector: there is no selector"},
		{spec("") + spec(""), `error: metadata.name: the config "kubeletconfig/a" is also defined`},
		{crio(""), "warning: spec.containerRuntimeConfig: nothing is set"},
		{crio("pidLimit: 30"), `did you mean "pidsLimit"?`},
		{crio("pidsLimit: 19"), "error: spec.containerRuntimeConfig.pidsLimit"},
		{crio("logSizeMax: 8k"), "error: spec.containerRuntimeConfig.logSizeMax"},
		{crio("logSizeMax: 1e999999999"), "this is not a size"},
		{crio("logLevel: loud"), "error: spec.containerRuntimeConfig.logLevel"},
		{crio("overlaySize: -1G"), "error: spec.containerRuntimeConfig.overlaySize"},
		{crio(`additionalImageStores: [{path: "/a,b"}]`), "error: spec.containerRuntimeConfig.additionalImageStores[0].path"},
	} {
		objects, found := renderer.Read(input(c.text), renderer.Options{ForApply: true})
		contains(t, found.String(), c.want)
		if strings.Contains(c.want, "warning:") && objects == nil {
			t.Errorf("refused:\n%s", found)
		}
	}
}

func TestGeneratedConfigsTakeTheirFilesNameAndThePoolGiven(t *testing.T) {
	text := header + "kind: KubeletConfig\nspec: {logLevel: 1}\n" + kubeletObject("empty", "machineConfigPoolSelector: {}")
	objects, found := renderer.Read(input(text), renderer.Options{Pool: "infra"})
	if objects == nil {
		t.Fatal(found)
	}
	infra := &lockstepv1.PoolSpec{Name: "infra", ConfigSelector: roleLabel + "=infra"}
	selected := must(renderer.Select(infra, nil, objects.Configs))
	equal(t, len(selected), 1)
	equal(t, selected[0].Name(), "kubeletconfig/in")
}

func TestGeneratedConfigsMergeInTheRoleOfTheirPools(t *testing.T) {
	pools := []*lockstepv1.PoolSpec{
		{Name: "worker", ConfigSelector: roleLabel + "=worker"},
		{Name: "master", ConfigSelector: roleLabel + "=master"},
		{Name: "infra", ConfigSelector: roleLabel + " in (infra,worker)", Labels: map[string]string{"size": "big"}},
		{Name: "edge", ConfigSelector: roleLabel + " in (edge,worker)"},
		{Name: "rest", ConfigSelector: "!" + roleLabel},
	}
	objects := read(t, worker("99-worker-early", "")+worker("99-worker-late", "")+config("00-infra", "infra", "")+
		kubeletObject("a-big", "machineConfigPoolSelector: {matchLabels: {size: big}}, kubeletConfig: {maxPods: 2}")+
		kubeletObject("z-built-in", "machineConfigPoolSelector: {matchExpressions: "+
			"[{key: machineconfiguration.openshift.io/mco-built-in, operator: Exists}]}, kubeletConfig: {maxPods: 1, podsPerCore: 1}")+
		runtimeObject("w", "worker", "logLevel: info, pidsLimit: 99")+runtimeObject("i", "infra", "logLevel: warn"))
	workers := "99-worker-early containerruntimeconfig/w kubeletconfig/z-built-in 99-worker-late"
	for i, want := range []string{workers, "kubeletconfig/z-built-in", workers + " 00-infra containerruntimeconfig/i kubeletconfig/a-big", workers, ""} {
		rendered, found := renderer.Render(must(renderer.Select(pools[i], pools, objects.Configs)))
		equal(t, found.String(), "")
		equal(t, strings.Join(rendered.Configs, " "), want)
	}
	got, _ := dropins(t, objects, must(renderer.Select(pools[2], pools, objects.Configs)))
	equal(t, got, map[string]string{
		kubeletPath:                   kubeletHeader + "maxPods: 2\n",
		crioPrefix + "logLevel.conf":  "[crio.runtime]\nlog_level = \"warn\"\n",
		crioPrefix + "pidsLimit.conf": "[crio.runtime]\npids_limit = 99\n",
	})
	all, _ := dropins(t, objects, objects.Configs)
	equal(t, all, got)
}

func TestObjectsForOnePoolWarnIfTheyOverrideEachOther(t *testing.T) {
	objects := read(t, kubeletObject("b", forPool("worker")+"logLevel: 2")+kubeletObject("a", forPool("worker")+"logLevel: 1")+
		runtimeObject("c", "worker", "logLevel: info, pidsLimit: 99")+runtimeObject("d", "worker", "pidsLimit: 99"))
	pool := &lockstepv1.PoolSpec{Name: "worker", ConfigSelector: roleLabel + "=worker"}
	got, found := dropins(t, objects, must(renderer.Select(pool, nil, objects.Configs)))
	contains(t, got[kubeletPath], "verbosity: 2")
	equal(t, found.String(), "in.yaml:5: warning: spec: kubeletconfig/b replaces all that kubeletconfig/a writes to "+kubeletPath+
		"; put a pool's settings into one KubeletConfig")
}

// FuzzGenerated holds that what is accepted gives files that parse, and prints as an object that means the same.
func FuzzGenerated(f *testing.F) {
	f.Add(true, forPool("worker")+kubeletOfEveryType)
	f.Add(true, `machineConfigPoolSelector: {matchExpressions: [{key: a, operator: NotIn, values: [b, ""]}, {key: c, operator: DoesNotExist}]},
  tlsSecurityProfile: {custom: {ciphers: [AES128-SHA]}}, kubeletConfig: {tracing: {}, qosReserved: {"<<": "~", "": y}}`)
	f.Add(false, runtimeOfEveryField)
	f.Fuzz(func(t *testing.T, kubelet bool, spec string) {
		text := runtimeObject("a", "worker", spec)
		if kubelet {
			text = kubeletObject("a", spec)
		}
		objects, _ := renderer.Read(input(text), renderer.Options{})
		if objects == nil || len(objects.Configs) != 1 {
			return
		}
		texts, _ := dropins(t, objects, objects.Configs)
		for path, text := range texts {
			var parsed map[string]any
			err := toml.Unmarshal([]byte(text), &parsed)
			if kubelet {
				err = yaml.UnmarshalStrict([]byte(text), &parsed)
			}
			if err != nil {
				t.Fatalf("%s: %v\n%s", path, err, text)
			}
		}
		var loaded renderer.Config
		body := must(objects.Configs[0].MarshalBinary())
		if err := loaded.UnmarshalBinary(body); err != nil {
			t.Fatal(err)
		}
		equal(t, stored(t, string(must(loaded.MachineConfig(nil)))), string(body))
	})
}
