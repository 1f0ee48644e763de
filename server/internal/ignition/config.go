package ignition

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// builder turns a MachineSpec into the Ignition config that leaves a machine as the daemon would. It starts from the spec,
// and not from the configs, because the spec is all that is kept of a rendered config that a pool has completed.
type builder struct {
	cfg  types.Config
	load func(*pb.Blob) ([]byte, error)
	// mounts are the filesystems of the config's first-boot settings.
	mounts firstboot.Mounts
	// err is the first failure to load.
	err error
}

// document returns the whole config for one machine.
func document(name string, spec *pb.MachineSpec, v version, j joining, load func(*pb.Blob) ([]byte, error)) ([]byte, error) {
	b := &builder{load: load}
	if part := b.bytes(spec.GetFirstBoot()); len(part) > 0 {
		if err := json.Unmarshal(part, &b.cfg); err != nil {
			return nil, fmt.Errorf("the first-boot settings of %s are damaged", name) // The library's message may quote them.
		}
	}
	b.mounts = mountsOf(b.cfg)
	spec = sparingKeptData(spec, b.mounts)
	left := map[string]bool{}
	for _, link := range b.cfg.Storage.Links {
		left[link.Path] = true
	}
	spec.Links, b.cfg.Storage.Links = without(spec.GetLinks(), left), nil
	held := leaveOutUnexpanded(spec)
	postpone(spec)
	for _, unit := range held {
		hold(spec, unit)
	}
	v = v.settle(spec)
	if !carriesArguments(spec.GetKernelArguments(), v) {
		spec.KernelArguments = nil
	}
	b.cfg.KernelArguments = types.KernelArguments{
		ShouldExist:    texts[types.KernelArgument](spec.GetKernelArguments()),
		ShouldNotExist: texts[types.KernelArgument](spec.GetAbsentKernelArguments()),
	}
	for _, authority := range spec.GetCertificateAuthorities() {
		b.trust([]byte(authority))
	}
	record := firstboot.Record{Config: name, Appended: b.paths(spec)}
	b.units(spec.GetUnits())
	b.accounts(spec)
	if b.err != nil {
		return nil, b.err
	}
	var err error
	if record.Spec, err = proto.Marshal(spec); err != nil {
		return nil, err
	}
	if err := b.join(j, record, v); err != nil {
		return nil, err
	}
	b.linkUnits()
	return translate(b.cfg, v)
}

// carriesArguments says whether shouldExist can give the kernel these arguments. It is a set of plain words, and to leave out a
// repeat would change what the others mean. If it cannot, the daemon sets them all, with a reboot.
func carriesArguments(arguments []string, v version) bool {
	return v >= withKernelArguments && len(slices.Compact(slices.Sorted(slices.Values(arguments)))) == len(arguments) &&
		!strings.Contains(strings.Join(arguments, " "), `"`)
}

func (b *builder) bytes(blob *pb.Blob) (data []byte) {
	if blob == holdBlob {
		return []byte(holdText)
	}
	if blob.GetSize() > 0 && b.err == nil {
		data, b.err = b.load(blob)
	}
	return data
}

func inline(data []byte) types.Resource {
	return types.Resource{Source: new("data:;base64," + base64.StdEncoding.EncodeToString(data))}
}

// resource returns a blob for Ignition, and its bytes unless they are remote. Those the machine downloads itself.
func (b *builder) resource(blob *pb.Blob) (types.Resource, []byte) {
	remote := blob.GetRemote()
	if remote == nil {
		data := b.bytes(blob)
		return inline(data), data
	}
	r := types.Resource{Source: new(remote.GetUrl()), Verification: types.Verification{Hash: new(remote.GetHash())}}
	if remote.GetGzip() {
		r.Compression = new("gzip")
	}
	for _, header := range remote.GetHeaders() {
		r.HTTPHeaders = append(r.HTTPHeaders, types.HTTPHeader{Name: header.GetName(), Value: new(header.GetValue())})
	}
	return r, nil
}

// trust adds a certificate authority, unless the config has it: Ignition refuses a repeat.
func (b *builder) trust(certificate []byte) {
	tls, ca := &b.cfg.Ignition.Security.TLS, inline(certificate)
	if !slices.ContainsFunc(tls.CertificateAuthorities, func(other types.Resource) bool { return other.Key() == ca.Key() }) {
		tls.CertificateAuthorities = append(tls.CertificateAuthorities, ca)
	}
}

// paths returns what is appended inline to the files that keep the machine's contents.
func (b *builder) paths(spec *pb.MachineSpec) map[string][]byte {
	storage, appended := &b.cfg.Storage, map[string][]byte{}
	for _, f := range spec.GetFiles() {
		file := types.File{Node: node(f.GetPath(), f.GetUser(), f.GetGroup(), f.GetKeep())}
		if file.Mode = mode(f.GetMode(), f.GetKeep()); f.GetContents() != nil {
			file.Contents, _ = b.resource(f.GetContents())
			file.Overwrite = new(true)
		}
		for _, fragment := range f.GetAppends() {
			resource, data := b.resource(fragment)
			if file.Append = append(file.Append, resource); f.GetContents() == nil {
				appended[f.GetPath()] = append(appended[f.GetPath()], data...)
			}
		}
		storage.Files = append(storage.Files, file)
	}
	for _, d := range spec.GetDirectories() { // With overwrite, Ignition would empty one that exists.
		directory := types.Directory{Node: node(d.GetPath(), d.GetUser(), d.GetGroup(), d.GetKeep())}
		directory.Mode = mode(d.GetMode(), d.GetKeep())
		storage.Directories = append(storage.Directories, directory)
	}
	for _, l := range spec.GetLinks() {
		link := b.symlink(l.GetPath(), l.GetTarget())
		if link.Hard = flag(l.GetHard()); !l.GetHard() {
			owned := node(l.GetPath(), l.GetUser(), l.GetGroup(), nil)
			link.User, link.Group = owned.User, owned.Group
		}
		storage.Links = append(storage.Links, link)
	}
	return appended
}

func (b *builder) symlink(path, target string) types.Link {
	return types.Link{
		Node:          types.Node{Path: path, Overwrite: flag(b.mounts.OverwritesLink(path))},
		LinkEmbedded1: types.LinkEmbedded1{Target: &target},
	}
}

func node(path string, user, group *pb.Owner, keep *pb.Keep) types.Node {
	owner := func(o *pb.Owner, kept bool) types.NodeUser {
		switch {
		case o.GetName() != "":
			return types.NodeUser{Name: new(o.GetName())}
		case kept, o.GetId() == 0 && keep == nil: // What Ignition makes anew is root's.
			return types.NodeUser{}
		}
		return types.NodeUser{ID: new(int(o.GetId()))}
	}
	return types.Node{Path: path, User: owner(user, keep.GetUser()), Group: types.NodeGroup(owner(group, keep.GetGroup()))}
}

func mode(bits uint32, keep *pb.Keep) *int {
	if keep.GetMode() {
		return nil
	}
	return new(int(bits))
}

func (b *builder) accounts(spec *pb.MachineSpec) {
	passwd := &b.cfg.Passwd
	if len(spec.GetUsers())+len(spec.GetGroups()) > 0 {
		passwd.Groups = []types.PasswdGroup{{Name: firstboot.Marker, Gid: new(firstboot.MarkerID)}}
		passwd.Users = []types.PasswdUser{{
			Name: firstboot.Marker, UID: new(firstboot.MarkerID), PrimaryGroup: new(firstboot.Marker), HomeDir: new("/nonexistent"),
			Shell: new("/usr/sbin/nologin"), NoCreateHome: new(true), NoUserGroup: new(true), NoLogInit: new(true),
		}}
	}
	for _, g := range spec.GetGroups() {
		passwd.Groups = append(passwd.Groups, types.PasswdGroup{
			Name: g.GetName(), Gid: id(g.Gid), PasswordHash: g.PasswordHash, System: flag(g.GetSystem()), ShouldExist: exists(g.GetAbsent()),
		})
	}
	for _, u := range spec.GetUsers() {
		passwd.Users = append(passwd.Users, types.PasswdUser{
			Name: u.GetName(), UID: id(u.Uid), PasswordHash: u.PasswordHash, Gecos: u.Gecos, HomeDir: u.HomeDir, Shell: u.Shell,
			SSHAuthorizedKeys: texts[types.SSHAuthorizedKey](u.GetSshAuthorizedKeys()),
			PrimaryGroup:      u.PrimaryGroup, Groups: texts[types.Group](u.GetGroups()),
			System: flag(u.GetSystem()), NoCreateHome: flag(u.GetNoCreateHome()), NoUserGroup: flag(u.GetNoUserGroup()),
			NoLogInit: flag(u.GetNoLogInit()), ShouldExist: exists(u.GetAbsent()),
		})
	}
}

func id(n *uint32) *int {
	if n == nil {
		return nil
	}
	return new(int(*n))
}

func flag(on bool) *bool {
	if !on {
		return nil
	}
	return &on
}

func exists(absent bool) *bool {
	if !absent {
		return nil
	}
	return new(false)
}

func texts[T ~string](items []string) []T {
	var out []T
	for _, item := range items {
		out = append(out, T(item))
	}
	return out
}
