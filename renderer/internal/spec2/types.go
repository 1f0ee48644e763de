package spec2

import "github.com/lockstep-fleet/lockstep/renderer/internal/manifest"

// config is the union of specs 2.0 to 2.3. No key changed its meaning between them.
type config struct {
	Ignition struct {
		Version string `json:"version"`
		Config  struct {
			Append  []resource `json:"append"`
			Replace resource   `json:"replace"`
		} `json:"config"`
		Security struct {
			TLS struct {
				CertificateAuthorities []resource `json:"certificateAuthorities"`
			} `json:"tls"`
		} `json:"security"`
		Timeouts struct {
			HTTPResponseHeaders *int `json:"httpResponseHeaders"`
			HTTPTotal           *int `json:"httpTotal"`
		} `json:"timeouts"`
	} `json:"ignition"`
	Storage struct {
		Directories []directory  `json:"directories"`
		Disks       []disk       `json:"disks"`
		Files       []file       `json:"files"`
		Filesystems []filesystem `json:"filesystems"`
		Links       []link       `json:"links"`
		Raid        []raid       `json:"raid"`
	} `json:"storage"`
	Systemd struct {
		Units []unit `json:"units"`
	} `json:"systemd"`
	Networkd struct {
		Units manifest.Skipped `json:"units"`
	} `json:"networkd"`
	Passwd struct {
		Groups []group `json:"groups"`
		Users  []user  `json:"users"`
	} `json:"passwd"`
}

type resource struct {
	Compression  *string `json:"compression"`
	Source       *string `json:"source"`
	Verification struct {
		Hash *string `json:"hash"`
	} `json:"verification"`
}

type owner struct {
	ID   *int    `json:"id"`
	Name *string `json:"name"`
}

type node struct {
	Filesystem string `json:"filesystem"`
	Group      owner  `json:"group"`
	Overwrite  *bool  `json:"overwrite"`
	Path       string `json:"path"`
	User       owner  `json:"user"`
}

type file struct {
	node
	Append   bool     `json:"append"`
	Contents resource `json:"contents"`
	Mode     *int     `json:"mode"`
}

type directory struct {
	node
	Mode *int `json:"mode"`
}

type link struct {
	node
	Hard   *bool   `json:"hard"`
	Target *string `json:"target"`
}

type filesystem struct {
	Mount manifest.Skipped `json:"mount"`
	Name  string           `json:"name"`
	Path  manifest.Skipped `json:"path"`
}

type disk struct {
	Device     string      `json:"device"`
	Partitions []partition `json:"partitions"`
	WipeTable  bool        `json:"wipeTable"`
}

type partition struct {
	GUID               string  `json:"guid"`
	Label              *string `json:"label"`
	Number             int     `json:"number"`
	ShouldExist        *bool   `json:"shouldExist"`
	Size               *int    `json:"size"`
	SizeMiB            *int    `json:"sizeMiB"`
	Start              *int    `json:"start"`
	StartMiB           *int    `json:"startMiB"`
	TypeGUID           string  `json:"typeGuid"`
	WipePartitionEntry bool    `json:"wipePartitionEntry"`
}

type raid struct {
	Devices []string `json:"devices"`
	Level   string   `json:"level"`
	Name    string   `json:"name"`
	Options []string `json:"options"`
	Spares  int      `json:"spares"`
}

type unit struct {
	Contents string   `json:"contents"`
	Dropins  []dropin `json:"dropins"`
	Enable   bool     `json:"enable"`
	Enabled  *bool    `json:"enabled"`
	Mask     bool     `json:"mask"`
	Name     string   `json:"name"`
}

type dropin struct {
	Contents string `json:"contents"`
	Name     string `json:"name"`
}

type user struct {
	account
	// Create is where spec 2.0 has the account's settings.
	Create            account  `json:"create"`
	Name              string   `json:"name"`
	PasswordHash      *string  `json:"passwordHash"`
	SSHAuthorizedKeys []string `json:"sshAuthorizedKeys"`
}

type account struct {
	Gecos        string   `json:"gecos"`
	Groups       []string `json:"groups"`
	HomeDir      string   `json:"homeDir"`
	NoCreateHome bool     `json:"noCreateHome"`
	NoLogInit    bool     `json:"noLogInit"`
	NoUserGroup  bool     `json:"noUserGroup"`
	PrimaryGroup string   `json:"primaryGroup"`
	Shell        string   `json:"shell"`
	System       bool     `json:"system"`
	UID          *int     `json:"uid"`
}

type group struct {
	Gid          *int   `json:"gid"`
	Name         string `json:"name"`
	PasswordHash string `json:"passwordHash"`
	System       bool   `json:"system"`
}
