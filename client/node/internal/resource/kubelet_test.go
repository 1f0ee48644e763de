package resource_test

import (
	"strings"
	"testing"
)

const (
	kubeletDir   = "/etc/kubernetes/kubelet.conf.d"
	kubeletFlag  = "--config-dir=" + kubeletDir
	kubeletUnit  = "/usr/lib/systemd/system/kubelet.service"
	kubeletExtra = "/etc/default/kubelet"
	// kubeadmUnit is what matters of the unit in kubeadm's packages.
	kubeadmUnit = "[Service]\nEnvironment=\"KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml\"\n" +
		"EnvironmentFile=-" + kubeletExtra + "\nExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_EXTRA_ARGS\n"
)

var (
	kubeletConfig = file(kubeletDir+"/50-kubeletconfig.conf", "maxPods")
	extraFlag     = file(kubeletExtra, "KUBELET_EXTRA_ARGS="+kubeletFlag)
)

func TestAKubeletConfigNeedsAKubeletThatReadsIt(t *testing.T) {
	const dropin, ignored = "/etc/systemd/system/kubelet.service.d/20.conf", "add " + kubeletFlag
	service := func(lines ...string) string { return "[Service]\n" + strings.Join(lines, "\n") + "\n" }
	for _, c := range []struct{ name, path, text, blocked string }{
		{"no flag", kubeletExtra, "KUBELET_EXTRA_ARGS=--v=2\n", ignored},
		{"in the environment file", kubeletExtra, "KUBELET_EXTRA_ARGS=\"--v=2 \\\n " + kubeletFlag + "/\"\n", ""},
		{"commented out", kubeletExtra, "#KUBELET_EXTRA_ARGS=" + kubeletFlag + "\n", ignored},
		{"in a variable that is not used", kubeletExtra, "OTHER=" + kubeletFlag + "\n", ignored},
		{"in another distribution's file", "/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS=" + kubeletFlag, ignored},
		{"for another folder", kubeletExtra,
			"KUBELET_EXTRA_ARGS=" + kubeletFlag + " --config-dir=/etc/other\n", ignored},
		{"in a drop-in's variable", dropin,
			service(`Environment=A=b "KUBELET_EXTRA_ARGS=--v=2 ` + kubeletFlag + `"`), ""},
		{"in a drop-in's command", dropin,
			service("ExecStart=", "ExecStart=/bin/kubelet \\", " --config-dir "+kubeletDir), ""},
		{"in a wrapper", dropin, service("ExecStart=", "ExecStart=/opt/with"), ""},
		{"in a wrapper's comment", dropin, service("ExecStart=", "ExecStart=/opt/without"), ignored},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.file(kubeletUnit, kubeadmUnit)
			r.file("/opt/with", "#!/bin/sh\nexec kubelet "+kubeletFlag+"\n")
			r.file("/opt/without", "#!/bin/sh\n# "+kubeletFlag+"\nexec kubelet\n")
			r.file(c.path, c.text)
			if c.blocked != "" {
				r.blocked(files(kubeletConfig), c.blocked)
			} else {
				r.take(files(kubeletConfig))
			}
		})
	}
}

func TestTheKubeletsFlagAndFolderComeAndGoWithTheConfig(t *testing.T) {
	r := newRig(t)
	r.file(kubeletUnit, kubeadmUnit)
	r.take(files(kubeletConfig, extraFlag))
	r.blocked(files(kubeletConfig), "add "+kubeletFlag)
	r.blocked(files(extraFlag), "does not start without that folder")
	r.take("storage: {directories: [{path: " + kubeletDir + "}], files: [" + extraFlag + "]}")
	r.take(files())
}

func TestAKubeletConfigWithNoKubelet(t *testing.T) {
	r := newRig(t)
	r.AssumedUnit = "" // A real machine.
	r.blocked(files(kubeletConfig), "this machine has no kubelet.service")

	r = newRig(t)
	r.take(files(kubeletConfig))

	// So an earlier release left it. That must not hold up a new SSH key.
	r.file(kubeletUnit, kubeadmUnit)
	why := r.take(files(kubeletConfig, file("/etc/motd", "hello"))).Why
	if !strings.Contains(why, "has no effect until") {
		t.Errorf("the plan says %q", why)
	}
}
