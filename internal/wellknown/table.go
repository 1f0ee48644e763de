package wellknown

import pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"

// table has the names of Debian, Ubuntu and Fedora side by side.
var table = []Entry{
	// Logging in.
	{
		Paths: paths("/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d/", "/etc/ssh/ssh_host_*"),
		Check: command("sshd", "-t"), RuntimeDir: "/run/sshd",
		Actions: actions(reload("ssh.service"), reload("sshd.service")),
	},
	{Paths: paths("/etc/ssh/ssh_config", "/etc/ssh/ssh_config.d/", "/etc/ssh/ssh_known_hosts")},
	// With -f, visudo reads the included files too, and does not insist on a mode that sudo itself does not.
	{Paths: paths("/etc/sudoers", "/etc/sudoers.d/"), Check: command("visudo", "-c", "-f", "/etc/sudoers")},
	{Paths: paths("/etc/security/limits.conf", "/etc/security/limits.d/", "/etc/profile.d/", "/etc/skel/")},
	{Paths: paths("/etc/motd", "/etc/motd.d/", "/etc/update-motd.d/", "/etc/issue", "/etc/issue.net", "/etc/issue.d/", "/etc/hosts")},

	// The kernel and devices.
	{
		Paths:   paths("/etc/sysctl.conf", "/etc/sysctl.d/"),
		Actions: actions(restart("systemd-sysctl.service")), Turn: KernelSettings, Live: Sysctl,
	},
	{
		// The unit does not run on a machine that booted with no module to load, so it is started in any case.
		Paths:   paths("/etc/modules", "/etc/modules-load.d/"),
		Actions: actions(&pb.Action{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: "systemd-modules-load.service"}),
		Turn:    Modules, Live: Module,
	},
	{Paths: paths("/etc/modprobe.d/", "/etc/fstab", "/etc/crypttab", "/etc/hostname"), Actions: actions(reboot)},
	{
		Paths:   paths("/etc/udev/rules.d/"),
		Actions: actions(reload("systemd-udevd.service"), run("udevadm", "trigger", "--settle")), Turn: Devices,
	},
	{Paths: paths("/etc/tmpfiles.d/*.conf"), Actions: actions(run("systemd-tmpfiles", "--create", File)), Turn: TemporaryFiles},

	// Logs, names and time.
	{Paths: paths("/etc/systemd/journald.conf", "/etc/systemd/journald.conf.d/"), Actions: actions(restart("systemd-journald.service"))},
	{Paths: paths("/etc/systemd/resolved.conf", "/etc/systemd/resolved.conf.d/"), Actions: actions(restart("systemd-resolved.service"))},
	{Paths: paths("/etc/systemd/timesyncd.conf", "/etc/systemd/timesyncd.conf.d/"), Actions: actions(restart("systemd-timesyncd.service"))},
	{
		Paths: paths("/etc/chrony/", "/etc/chrony.conf", "/etc/chrony.d/"), Check: command("chronyd", "-p"),
		Actions: actions(restart("chrony.service"), restart("chronyd.service")),
	},
	{
		Paths:   paths("/etc/localtime", "/etc/timezone"),
		Actions: actions(restart("cron.service"), restart("crond.service"), restart("rsyslog.service")),
	},
	{Paths: paths("/etc/rsyslog.conf", "/etc/rsyslog.d/"), Check: command("rsyslogd", "-N1"), Actions: actions(restart("rsyslog.service"))},
	{
		// A log that does not exist yet is an error too.
		Paths: paths("/etc/logrotate.conf", "/etc/logrotate.d/"), Check: command("logrotate", "--debug", File),
		Complaint: `^error: \S+:\d+`,
	},
	{Paths: paths("/etc/crontab", "/etc/cron.d/", "/etc/cron.hourly/", "/etc/cron.daily/", "/etc/cron.weekly/", "/etc/cron.monthly/")},

	// Trusted certificates.
	{
		Paths: paths("/usr/local/share/ca-certificates/*.crt"), Check: command("openssl", "x509", "-noout", "-in", File),
		Actions: actions(run("update-ca-certificates", "--fresh")), Turn: Trust,
	},
	{Paths: paths("/usr/local/share/ca-certificates/"), Actions: actions(run("update-ca-certificates", "--fresh")), Turn: Trust},
	{Paths: paths("/etc/pki/ca-trust/source/"), Actions: actions(run("update-ca-trust", "extract")), Turn: Trust},

	// Services.
	{
		Paths: paths("/etc/nftables.conf", "/etc/sysconfig/nftables.conf"), Check: command("nft", "-c", "-f", File),
		Actions: actions(reload("nftables.service")),
	},
	{Paths: paths("/etc/nftables/", "/etc/nftables.d/"), Actions: actions(reload("nftables.service"))},
	{Paths: paths("/etc/nginx/"), Check: command("nginx", "-t"), Actions: actions(reload("nginx.service"))},
	{Paths: paths("/etc/haproxy/haproxy.cfg"), Check: command("haproxy", "-c", "-f", File), Actions: actions(reload("haproxy.service"))},
	{Paths: paths("/etc/haproxy/"), Actions: actions(reload("haproxy.service"))},

	// Repositories. The daemon reads their indexes anew whenever it resolves packages.
	{Paths: paths("/etc/apt/apt.conf", "/etc/apt/apt.conf.d/"), Check: command("apt-config", "shell", "root", "Dir")},
	{Paths: paths("/etc/apt/"), Check: command("apt-get", "indextargets", "--no-release-info", "--format", "")},
	{Paths: paths("/usr/share/keyrings/", "/etc/yum.repos.d/", "/etc/dnf/", "/etc/pki/rpm-gpg/")},

	// Lockstep's own.
	{Paths: paths("/etc/lockstep/hooks/")},
	{
		Paths: paths("/usr/bin/lockstep-node", "/usr/local/bin/lockstep-node"), Check: command(File, "version"),
		Actions: actions(restart("lockstep-node.service")),
	},
}

// fixtures are the units that are never restarted by default.
var fixtures = []string{
	"dbus.service", "dbus.socket", "dbus-broker.service", "systemd-logind.service", "user@*", "user-runtime-dir@*", "getty@*",
	"serial-getty@*", "container-getty@*", "console-getty.service", "networking.service", "ifup@*", "auditd.service",
	"display-manager.service", "gdm.service", "emergency.service", "rescue.service", "-.mount",
}

const quadletDir = "/etc/containers/systemd/"

var (
	quadletCheck    = command("/usr/lib/systemd/system-generators/podman-system-generator", "--dryrun")
	quadletSuffixes = map[string]string{
		".container": "", ".kube": "", ".pod": "-pod", ".volume": "-volume", ".network": "-network", ".image": "-image", ".build": "-build",
	}

	daemonReload = &pb.Action{Type: pb.ActionType_ACTION_TYPE_DAEMON_RELOAD}
	reboot       = &pb.Action{Type: pb.ActionType_ACTION_TYPE_REBOOT}
)

func paths(patterns ...string) []string      { return patterns }
func command(words ...string) []string       { return words }
func actions(all ...*pb.Action) []*pb.Action { return all }

func reload(unit string) *pb.Action {
	return &pb.Action{Type: pb.ActionType_ACTION_TYPE_RELOAD, Unit: unit, IfInUse: true}
}

func restart(unit string) *pb.Action {
	return &pb.Action{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: unit, IfInUse: true}
}

func run(words ...string) *pb.Action {
	return &pb.Action{Type: pb.ActionType_ACTION_TYPE_RUN, Command: words, IfInUse: true}
}
