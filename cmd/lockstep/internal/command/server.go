package command

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep-fleet/lockstep/server"
)

// etcdFlags are named as etcdctl names them. Each is also accepted with "etcd-" in front.
var etcdFlags = []string{"cacert", "cert", "key", "user"}

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

func (a *app) server() *cobra.Command {
	var (
		cfg  server.Config
		user string
	)
	level, logFormat := "info", "text"
	cmd := &cobra.Command{
		Use:   "server --data-dir DIR",
		Short: "Run the server that nodes and this command talk to",
		Long: `Run the server, which logs to standard error. It keeps its data in an embedded etcd, which opens
no port, or with --etcd in an external cluster. Servers that share that cluster and the seal key
form one control plane.

The first start makes a CA and writes admin.yaml to the data directory. That file is the client
config for every other command, and it holds the administrator's key. The directory also holds
the server's certificates and, by default, the embedded etcd and seal.key. The addresses of
--advertise go into the server's certificate and into admin.yaml. --advertise and --etcd can be
repeated, or take a list with commas.

The seal key encrypts what is stored. --new-seal-key encrypts the store again with another key
before the server starts, unless the store has that key already. The other servers then stop.
--restore fills a new, empty store from a backup and pauses every pool. It needs the --seal-key
of the fleet that the backup came from. With the embedded etcd, it copies that key into the data
directory.

--cacert, --cert, --key and --user are for an external etcd, and can also be written
--etcd-cacert, --etcd-cert, --etcd-key and --etcd-user. To keep etcd's password off the command
line, put it in $LOCKSTEP_ETCD_PASSWORD. For an external etcd, --etcd-quota is needed only if
that etcd does not tell its own quota.

Ignition is the program that sets a new machine up at its first boot. By default, such a machine
reaches --ignition-listen under the host of the first --advertise, and downloads the
lockstep-node that lies beside this program. With an empty --ignition-node-binary it downloads
none.

Anyone who can reach --metrics-listen can read the profiles of --profiling. In a pod,
--kubeconfig in-cluster uses the pod's service account.`,
		Example: `  lockstep server --data-dir /var/lib/lockstep-server --advertise lockstep.example.com

  # One of several servers over an external etcd; nodes and admin.yaml learn what each advertises
  lockstep server --data-dir /var/lib/lockstep-server --advertise lockstep-1.example.com \
    --seal-key /etc/lockstep/seal.key \
    --etcd https://etcd-1:2379,https://etcd-2:2379 --cacert ca.crt --cert client.crt --key client.key`,
		Args:    arguments,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkServer(cmd.Flags(), cfg) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if user != "" {
				name, password, _ := strings.Cut(user, ":")
				cfg.Etcd.Username, cfg.Etcd.Password = name, cmp.Or(password, os.Getenv("LOCKSTEP_ETCD_PASSWORD"))
				if name == "" || cfg.Etcd.Password == "" {
					return usageError("write --user NAME:PASSWORD, or --user NAME with the password in $LOCKSTEP_ETCD_PASSWORD")
				}
			}
			if cfg.Ignition.Listen != "" && !cmd.Flags().Changed("ignition-node-binary") {
				cfg.Ignition.NodeBinary = siblingDaemon()
			}
			admin, err := filepath.Abs(filepath.Join(cfg.DataDir, "admin.yaml"))
			if err != nil {
				return err
			}
			options := &slog.HandlerOptions{Level: logLevels[level]}
			if cfg.Logger = slog.New(slog.NewTextHandler(a.stderr, options)); logFormat == "json" {
				cfg.Logger = slog.New(slog.NewJSONHandler(a.stderr, options))
			}
			cfg.Ready = func(at server.Addresses) {
				cfg.Logger.Info("ready; to use this server, run: export LOCKSTEP_CONFIG="+admin, "address", at.GRPC)
				_, _ = sd.SdNotify(false, sd.SdNotifyReady) // If this fails, systemd says so.
			}
			defer paceCollector(cmd.Context())()
			return server.Run(cmd.Context(), cfg)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if short, ok := strings.CutPrefix(name, "etcd-"); ok && slices.Contains(etcdFlags, short) {
			name = short
		}
		return pflag.NormalizedName(name)
	})
	flags.StringVar(&cfg.DataDir, "data-dir", "", "`DIR` for the server's data and admin.yaml (required)")
	flags.StringVar(&cfg.Listen, "listen", ":7443", "`HOST:PORT` for nodes and clients")
	flags.StringSliceVar(&cfg.Advertise, "advertise", nil, "`HOST[:PORT]` under which others reach this server (repeatable)")
	flags.StringVar(&cfg.MetricsListen, "metrics-listen", "", "`HOST:PORT` for /metrics, /healthz and /readyz over plain HTTP")
	flags.BoolVar(&cfg.Profiling, "profiling", false, "add Go's /debug/pprof/ to --metrics-listen")
	flags.StringVar(&cfg.Ignition.Listen, "ignition-listen", "", "`HOST:PORT` on which new machines get their Ignition config, over HTTPS")
	flags.StringVar(&cfg.Ignition.Advertise, "ignition-advertise", "", "`HOST[:PORT]` under which new machines reach --ignition-listen")
	flags.StringVar(&cfg.Ignition.NodeBinary, "ignition-node-binary", "", "the lockstep-node `FILE` that new machines download")
	flags.StringVar(&cfg.Kubeconfig, "kubeconfig", "", "drain nodes in the Kubernetes cluster of this `FILE`, or in-cluster")
	flags.StringVar(&cfg.SealKeyFile, "seal-key", "", "`FILE` with the key that seals stored contents (default DIR/seal.key; required with --etcd)")
	flags.StringVar(&cfg.NewSealKeyFile, "new-seal-key", "", "first seal the store anew with the key in `FILE`")
	flags.StringVar(&cfg.RestoreFile, "restore", "", "start a new store from the backup in `FILE`")
	flags.BoolVar(&cfg.RestoreOnly, "restore-only", false, "exit after --restore, and open no port")
	flags.StringSliceVar(&cfg.Etcd.Endpoints, "etcd", nil, "client `URL` of an external etcd (repeatable)")
	flags.StringVar(&cfg.Etcd.CAFile, "cacert", "", "CA `FILE` that verifies etcd")
	flags.StringVar(&cfg.Etcd.CertFile, "cert", "", "certificate `FILE` to present to etcd")
	flags.StringVar(&cfg.Etcd.KeyFile, "key", "", "key `FILE` of --cert")
	flags.StringVar(&user, "user", "", "`NAME[:PASSWORD]` for etcd")
	flags.Var((*quotaFlag)(&cfg.EtcdQuota), "etcd-quota", "etcd's quota, such as 8GiB (default 4GiB if it is embedded)")
	choiceFlag(cmd, &level, "log-level", "", "least level to log", "debug", "info", "warn", "error")
	choiceFlag(cmd, &logFormat, "log-format", "", "format of the log", "text", "json")
	must(cmd.MarkFlagDirname("data-dir"))
	noCompletion(cmd, "listen", "advertise", "metrics-listen", "ignition-listen", "ignition-advertise")
	noCompletion(cmd, "etcd", "user", "etcd-quota")
	return cmd
}

// quotaFlag is a number of bytes, written with or without a unit.
type quotaFlag int64

func (*quotaFlag) Type() string { return "SIZE" }

func (q *quotaFlag) String() string { return strconv.FormatInt(int64(*q), 10) }

func (q *quotaFlag) Set(text string) error {
	// The least is there to catch a forgotten unit. etcd maps its whole quota into memory, which bounds the most.
	const least, most = 1 << 20, 128 << 30
	size, err := humanize.ParseBytes(text)
	if err != nil || size < least || size > most {
		return errors.New("write a size from 1MiB to 128GiB, such as 8GiB")
	}
	*q = quotaFlag(size)
	return nil
}

// siblingDaemon returns the lockstep-node beside this program, or "" if there is none.
func siblingDaemon() string {
	self, err := os.Executable()
	if err != nil {
		return ""
	}
	daemon := filepath.Join(filepath.Dir(self), "lockstep-node")
	if _, err := os.Stat(daemon); err != nil {
		return ""
	}
	return daemon
}

func checkServer(flags *pflag.FlagSet, cfg server.Config) error {
	external := len(cfg.Etcd.Endpoints) > 0
	switch {
	case cfg.DataDir == "":
		return usageError("missing --data-dir DIR; give a folder for the server's data, such as /var/lib/lockstep-server")
	case flags.Changed("etcd") && !external:
		// An unset shell variable must not start a second, empty fleet.
		return usageError("--etcd is empty; give its URLs, or leave it out for the embedded etcd")
	case external && cfg.SealKeyFile == "":
		return usageError("--etcd needs --seal-key FILE, with the same key on every server; the first server creates a missing file")
	case flags.Changed("new-seal-key") && cfg.NewSealKeyFile == "":
		return usageError("--new-seal-key is empty; give the new key's file")
	case flags.Changed("restore") && cfg.RestoreFile == "":
		return usageError("--restore is empty; give the backup's file")
	case cfg.RestoreOnly && cfg.RestoreFile == "":
		return usageError("--restore-only needs --restore FILE")
	case cfg.RestoreFile != "" && cfg.SealKeyFile == "":
		return usageError("--restore needs --seal-key FILE, with the seal.key of the fleet that the backup is of")
	case cfg.Profiling && cfg.MetricsListen == "":
		return usageError("--profiling needs --metrics-listen HOST:PORT")
	case (cfg.Etcd.CertFile == "") != (cfg.Etcd.KeyFile == ""):
		return usageError("--cert and --key go together; give both")
	}
	for _, name := range etcdFlags {
		if flags.Changed(name) && !external {
			return usageError("--" + name + " is for an external etcd, so it needs --etcd; the server makes its own certificates")
		}
	}
	if cfg.Ignition.Listen != "" {
		if err := checkAddress("ignition-listen", cfg.Ignition.Listen); err != nil {
			return err
		}
	} else if cfg.Ignition != (server.Ignition{}) {
		return usageError("--ignition-advertise and --ignition-node-binary need --ignition-listen HOST:PORT")
	}
	if cfg.MetricsListen != "" {
		if err := checkAddress("metrics-listen", cfg.MetricsListen); err != nil {
			return err
		}
	}
	return checkAddress("listen", cfg.Listen)
}

func checkAddress(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return usageError(fmt.Sprintf("--%s %q is not an address; write HOST:PORT, or :PORT for every interface", flag, address))
	}
	return nil
}
