package merge

import (
	"flag"
	"os"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_6_experimental"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
	"pgregory.net/rapid"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
)

// TestMain fixes the seed, so that every run tests the same cases unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestMergeEqualsIgnitionsFold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		configs := rapid.SliceOfN(rapid.Custom(randomConfig), 0, 8).Draw(t, "configs")
		before := string(canonical.JSON(configs))
		got := string(canonical.JSON(mergeIgnition(configs)))
		if string(canonical.JSON(configs)) != before {
			t.Fatal("the merge changed its input")
		}

		fold := types.Config{Ignition: types.Ignition{Version: ignition.Version}}
		for _, cfg := range configs {
			fold = v3_6_experimental.Merge(fold, cfg)
		}
		ignition.Sort(&fold)
		if want := string(canonical.JSON(fold)); got != want {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	})
}

// randomConfig draws from few keys, so that entries meet. Users go by id and groups by name, and sources are inline:
// mixing those is where the merge differs from Ignition's on purpose.
func randomConfig(t *rapid.T) types.Config {
	word := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	keys := func() []string { return rapid.SliceOfNDistinct(word, 0, 3, rapid.ID).Draw(t, "keys") }
	text := func() *string { return rapid.Ptr(word, true).Draw(t, "text") }
	number := func() *int { return rapid.Ptr(rapid.IntRange(0, 3), true).Draw(t, "number") }
	truth := func() *bool { return rapid.Ptr(rapid.Bool(), true).Draw(t, "truth") }

	cfg := types.Config{Ignition: types.Ignition{Version: ignition.Version, Timeouts: types.Timeouts{HTTPTotal: number()}}}
	storage := &cfg.Storage
	for _, key := range keys() {
		node := types.Node{Path: key, User: types.NodeUser{ID: number()}, Group: types.NodeGroup{Name: text()}}
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 3:
			storage.Links = append(storage.Links, types.Link{Node: node, LinkEmbedded1: types.LinkEmbedded1{Target: text(), Hard: truth()}})
		case 2:
			storage.Directories = append(storage.Directories, types.Directory{Node: node, DirectoryEmbedded1: types.DirectoryEmbedded1{Mode: number()}})
		default:
			file := types.File{Node: node, FileEmbedded1: types.FileEmbedded1{Mode: number(), Contents: types.Resource{Source: text()}}}
			for _, source := range keys() {
				file.Append = append(file.Append, types.Resource{Source: &source})
			}
			storage.Files = append(storage.Files, file)
		}
	}
	for _, key := range keys() {
		unit := types.Unit{Name: key, Contents: text(), Enabled: truth(), Mask: truth()}
		for _, name := range keys() {
			unit.Dropins = append(unit.Dropins, types.Dropin{Name: name, Contents: text()})
		}
		cfg.Systemd.Units = append(cfg.Systemd.Units, unit)
	}
	for _, key := range keys() {
		user := types.PasswdUser{Name: key, UID: number(), PasswordHash: text()}
		for _, value := range keys() {
			user.SSHAuthorizedKeys = append(user.SSHAuthorizedKeys, types.SSHAuthorizedKey(value))
			user.Groups = append(user.Groups, types.Group(value))
		}
		cfg.Passwd.Users = append(cfg.Passwd.Users, user)
		cfg.Passwd.Groups = append(cfg.Passwd.Groups, types.PasswdGroup{Name: key, Gid: number()})
	}
	for _, key := range keys() {
		disk := types.Disk{Device: key, WipeTable: truth()}
		filesystem := types.Filesystem{Device: key, Format: text()}
		for _, value := range keys() {
			disk.Partitions = append(disk.Partitions, types.Partition{Label: &value, SizeMiB: number()})
			filesystem.Options = append(filesystem.Options, types.FilesystemOption(value))
		}
		storage.Disks, storage.Filesystems = append(storage.Disks, disk), append(storage.Filesystems, filesystem)
		storage.Luks = append(storage.Luks, types.Luks{Name: key, KeyFile: types.Resource{Source: text()}})
	}
	for _, key := range keys() {
		list := &cfg.KernelArguments.ShouldExist
		if rapid.Bool().Draw(t, "absent") {
			list = &cfg.KernelArguments.ShouldNotExist
		}
		*list = append(*list, types.KernelArgument(key))
	}
	return cfg
}
