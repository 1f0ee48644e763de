package server

import "log/slog"

// Config says where a server keeps its data and where it listens.
type Config struct {
	// DataDir holds admin.yaml, ca.crt, admin.crt and admin.key, and by default the embedded etcd and seal.key.
	DataDir string
	// Listen is the HOST:PORT for gRPC. Port 0 picks a free one.
	Listen string
	// Advertise is the HOST or HOST:PORT addresses under which others reach the server. They go into its certificate
	// and into admin.yaml. Over an external etcd, the other servers add them to theirs, and nodes learn them.
	Advertise []string
	// MetricsListen is the HOST:PORT for /metrics, /healthz and /readyz over plain HTTP. Empty means none.
	MetricsListen string
	// Profiling adds Go's profiles under /debug/pprof/ at MetricsListen.
	Profiling bool
	// Ignition says where new machines get their config.
	Ignition Ignition
	// Etcd is an external cluster. With no endpoints, the server embeds a member, which opens no port.
	Etcd Etcd
	// EtcdQuota is the embedded member's quota in bytes, where zero is 4 GiB. For an external cluster it counts if that
	// tells no quota, or a higher one.
	EtcdQuota int64
	// SealKeyFile holds the key that seals contents and the CA key. Empty means seal.key in DataDir, which an external
	// cluster does not allow.
	SealKeyFile string
	// NewSealKeyFile holds a key with which the store is sealed anew before the server starts, unless it has that key already.
	// Other servers of the fleet then stop. It does not go with RestoreFile.
	NewSealKeyFile string
	// RestoreFile is a backup to start from, if the store is new. It must have been sealed with the key in SealKeyFile.
	RestoreFile string
	// RestoreOnly makes Run return once that is done. It opens no port.
	RestoreOnly bool
	// Kubeconfig is the file for the Kubernetes cluster whose nodes the server drains. Empty means that there is none,
	// and "in-cluster" the service account of the pod that it runs in.
	Kubeconfig string
	// Logger takes the server's log. Nil discards it.
	Logger *slog.Logger
	// Ready, if not nil, is called once the server answers calls and has written admin.yaml.
	Ready func(Addresses)
}

// Ignition says how the server serves first boot.
type Ignition struct {
	// Listen is the HOST:PORT for HTTPS. Empty means that it does not.
	Listen string
	// Advertise is the HOST or HOST:PORT under which new machines reach it. Empty means the host of the first of
	// [Config.Advertise], or else the one that it listens on.
	Advertise string
	// NodeBinary is the file of the lockstep-node that new machines download. Empty means that their image must have one.
	NodeBinary string
}

// Etcd says how to reach an external etcd cluster.
type Etcd struct {
	// Endpoints are its client URLs.
	Endpoints []string
	// CAFile verifies its members, and CertFile and KeyFile identify the server to them.
	CAFile, CertFile, KeyFile string
	// Username and Password are for a cluster with authentication on.
	Username, Password string
}

// Addresses are where a running server listens.
type Addresses struct {
	// GRPC is a HOST:PORT that works from this machine.
	GRPC string
	// Metrics is the same for the HTTP endpoints, or empty.
	Metrics string
	// Ignition is the same for first boot, or empty.
	Ignition string
}
