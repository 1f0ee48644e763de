package fleet

import (
	"maps"
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// New returns a fleet with no records. Only the mirror calls the methods of this file, which take in what the store has.
// A nil record is one that was deleted.
func New() *Fleet {
	return &Fleet{
		Head:         &Head{},
		Nodes:        map[string]*Node{},
		Progress:     map[string]*record.Progress{},
		Failures:     map[Latch]map[string]*record.Failure{},
		Users:        map[string]*record.User{AdminUser: builtInAdmin},
		Surveys:      map[string]*record.Survey{},
		Answers:      map[string]map[string]*record.Answer{},
		Questions:    map[string]map[string]*record.Question{},
		Secrets:      map[Holder]map[string]*Secret{},
		targets:      map[string]*pb.RenderedRef{},
		inventories:  map[string]*record.Inventory{},
		facts:        map[string]PackedFacts{},
		members:      map[string]map[string]*Node{},
		slots:        map[string]map[string]*Node{},
		outdated:     map[string]bool{},
		conflicted:   map[string]*Node{},
		controlPlane: map[string]*Node{},
		servers:      map[string]int64{},
		leases:       map[int64]bool{},

		Notifications: newNotifications(),
	}
}

// SetHead takes in a revision, and places every node anew.
func (f *Fleet) SetHead(head *Head) {
	f.Head = head
	f.dropRosters()
	clear(f.targets)
	for name, pool := range head.Pools {
		f.targets[name] = f.TargetOf(pool)
	}
	old := f.Nodes
	f.Nodes = make(map[string]*Node, len(old))
	clear(f.members)
	clear(f.slots)
	for name, n := range old {
		f.SetNode(name, n.Node)
	}
}

// SetNode takes in a node's record.
func (f *Fleet) SetNode(name string, rec *record.Node) {
	var n *Node
	if rec != nil {
		n = f.place(f.Nodes[name], rec)
	}
	f.replace(name, n)
}

func (f *Fleet) replace(name string, n *Node) {
	old := f.Nodes[name]
	f.enrol(old, n)
	if old != nil {
		f.index(old, true)
	}
	put(f.Nodes, name, n, n == nil)
	if n != nil {
		f.index(n, false)
	}
}

// place finds a record's pool and its want. Old is the node as it was, or nil.
func (f *Fleet) place(old *Node, rec *record.Node) *Node {
	if old != nil && SameLabels(old.Node, rec) {
		return &Node{Node: rec, Pool: old.Pool, Unplaced: old.Unplaced, want: old.want}
	}
	n := &Node{Node: rec}
	n.Pool, n.Unplaced = f.Head.PoolOf(Labels(rec))
	n.want = f.Want(n)
	return n
}

// SetSecret takes in what a holder has under a name.
func (f *Fleet) SetSecret(h Holder, name string, rec *record.Secret) {
	putNested(f.Secrets, h, name, &Secret{Secret: rec, Holder: h, Name: name}, rec == nil)
	if n := f.Nodes[h.Node]; n != nil {
		f.replace(h.Node, f.place(nil, n.Node))
	}
	if f.Head.Pools[h.Pool].GetNeeds().GetSecrets() == nil {
		return
	}
	f.dropRoster(h.Pool)
	f.targets[h.Pool] = f.TargetOf(f.Head.Pools[h.Pool])
	for _, n := range slices.Collect(maps.Values(f.members[h.Pool])) {
		f.replace(n.GetName(), f.place(nil, n.Node))
	}
}

// SetEpoch takes in the record of backups and restores.
func (f *Fleet) SetEpoch(epoch *record.Epoch) {
	f.dropRosters()
	f.Epoch = Epoch{epoch}
}

func (f *Fleet) index(n *Node, gone bool) {
	putNested(f.members, n.Pool, n.GetName(), n, gone)
	if n.GetConflict() != nil {
		put(f.conflicted, n.GetName(), n, gone)
	}
	if IsControlPlane(n.Node) {
		put(f.controlPlane, n.GetName(), n, gone)
	}
	if n.GetSlot() != nil {
		putNested(f.slots, n.GetSlot().GetPool(), n.GetName(), n, gone)
	}
}

// SetProgress takes in a pool's record.
func (f *Fleet) SetProgress(pool string, progress *record.Progress) {
	old := f.Progress[pool]
	if HasTask(progress) || HasTask(old) || progress.GetRetries() != old.GetRetries() || progress.GetProvenHash() != old.GetProvenHash() {
		f.dropRoster(pool)
	}
	if f.Head.Pools[pool].GetMaxCost() != pb.Cost_COST_UNSPECIFIED && progress.GetFinishedRevision() != old.GetFinishedRevision() {
		f.dropRoster(pool) // The limit ends for nodes that come from other pools.
	}
	put(f.Progress, pool, progress, progress == nil)
}

// SetFailure takes in a node's failure.
func (f *Fleet) SetFailure(latch Latch, node string, failure *record.Failure) {
	putNested(f.Failures, latch, node, failure, failure == nil)
}

// SetVersions takes in the record of proven versions.
func (f *Fleet) SetVersions(versions *record.Versions) {
	f.dropRosters()
	f.Versions = versions
}

// SetInventory takes in what a node has installed.
func (f *Fleet) SetInventory(node string, inventory *record.Inventory) {
	put(f.inventories, node, inventory, inventory == nil)
	if n := f.Nodes[node]; n != nil && len(f.shortfalls) > 0 {
		f.enrol(n, n)
	}
}

// SetSurvey takes in a survey.
func (f *Fleet) SetSurvey(id string, survey *record.Survey) {
	put(f.Surveys, id, survey, survey == nil)
}

// SetAnswer takes in a node's answer to a survey.
func (f *Fleet) SetAnswer(survey, node string, answer *record.Answer) {
	putNested(f.Answers, survey, node, answer, answer == nil)
}

// SetUser takes in a user's record.
func (f *Fleet) SetUser(name string, user *record.User) { put(f.Users, name, user, user == nil) }

// SetServer takes in a server's lease, which is 0 once the server is gone.
func (f *Fleet) SetServer(name string, lease int64) {
	f.dropRosters()
	delete(f.leases, f.servers[name])
	put(f.servers, name, lease, lease == 0)
	put(f.leases, lease, true, lease == 0)
}

// Copy returns the fleet's records, which stay good after the mirror has moved on. SetHead and Settle must follow before
// anything that depends on the nodes' pools is read.
func (f *Fleet) Copy() *Fleet {
	c := New()
	c.Head, c.Epoch, c.Nodes, c.Progress = f.Head, f.Epoch, maps.Clone(f.Nodes), maps.Clone(f.Progress)
	c.Keys = f.Keys
	c.servers, c.leases = maps.Clone(f.servers), maps.Clone(f.leases)
	c.facts = maps.Clone(f.facts)
	c.targets = maps.Clone(f.targets)
	for holder, secrets := range f.Secrets {
		c.Secrets[holder] = maps.Clone(secrets)
	}
	for latch, failures := range f.Failures {
		c.Failures[latch] = maps.Clone(failures)
	}
	return c
}

// Settle must follow a batch of edits, before the fleet is read.
func (f *Fleet) Settle() {
	if f.rosters == nil || len(f.shortfalls) > 0 && f.pageEdits != f.Packages.Edits() {
		f.makeProven()
		f.makeShortfalls()
		f.makeRosters()
	}
	for pool := range f.outdated {
		f.makeRoster(pool)
	}
}

func put[K comparable, V any](m map[K]V, key K, value V, gone bool) {
	if gone {
		delete(m, key)
	} else {
		m[key] = value
	}
}

func putNested[K comparable, V any](m map[K]map[string]V, outer K, inner string, value V, gone bool) {
	if m[outer] == nil {
		m[outer] = map[string]V{}
	}
	put(m[outer], inner, value, gone)
	if len(m[outer]) == 0 {
		delete(m, outer)
	}
}
