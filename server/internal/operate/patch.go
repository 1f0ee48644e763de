package operate

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

const (
	// maxPatchedPools is as many as one transaction can change.
	maxPatchedPools = 24
	// maxNamedPackages bounds what each of a pool's nodes is sent.
	maxNamedPackages = 100
)

// CheckPatch refuses a request that could be right for no fleet.
func CheckPatch(req *pb.PatchPoolsRequest) error {
	chooses := req.GetSecurity() || len(req.GetPackages()) > 0 || req.GetAllowIrreversible()
	switch {
	case len(req.GetPools()) == 0 || len(req.GetPools()) > maxPatchedPools:
		return status.Errorf(codes.InvalidArgument, "a patch is for 1 to %d pools", maxPatchedPools)
	case len(req.GetPackages()) > maxNamedPackages:
		return status.Errorf(codes.InvalidArgument, "a patch names at most %d packages; name none to upgrade them all", maxNamedPackages)
	case req.GetCancel() && req.GetUndo():
		return status.Error(codes.InvalidArgument, "an undo also cancels the patch; leave out --cancel")
	case (req.GetCancel() || req.GetUndo()) && chooses:
		return status.Error(codes.InvalidArgument,
			"--cancel and --undo are for the whole patch; leave out --security, --package and --allow-irreversible")
	}
	for _, name := range req.GetPackages() {
		if err := pkgname.Check(name); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
	}
	return nil
}

// PoolsOf returns the pools that a request names, in order and each once.
func PoolsOf(req *pb.PatchPoolsRequest) []string { return sortedSet(req.GetPools()) }

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// patchesFor returns what a request would have each of its pools do. They share one new id.
func (o Operator) patchesFor(req *pb.PatchPoolsRequest) (id string, byPool map[string]*pb.Patch, err error) {
	id, byPool = strconv.FormatInt(o.Tx.Sequence(), 36), map[string]*pb.Patch{}
	for _, pool := range PoolsOf(req) {
		switch {
		case o.Fleet.Target(pool) == nil:
			return "", nil, status.Errorf(codes.FailedPrecondition, "pool %s has no target yet, so its nodes make no attempts", pool)
		case req.GetUndo():
			if last := o.lastPatch(pool, req.GetPools()); last != "" && slices.Contains(o.keptPatches(pool), last) {
				byPool[pool] = &pb.Patch{Id: id, Undo: last}
			}
		default:
			byPool[pool] = &pb.Patch{
				Id: id, Security: req.GetSecurity(), Packages: sortedSet(req.GetPackages()), AllowIrreversible: req.GetAllowIrreversible(),
			}
		}
	}
	if len(byPool) == 0 && !slices.ContainsFunc(req.GetPools(), o.patching) {
		return "", nil, status.Errorf(codes.FailedPrecondition, "no node of %s has a patch to take back, so there is none to undo", poolList(PoolsOf(req)))
	}
	return id, byPool, nil
}

// patching says whether a pool has a patch on record that is no undo.
func (o Operator) patching(pool string) bool {
	patch := o.Fleet.Progress[pool].GetPatch()
	return patch != nil && patch.GetUndo() == ""
}

// lastPatch returns the patch that an undo is for in a pool: the one under way, or else the last that changed a node. It is the
// same for the named pools that "after" joins, so that a pool which the patch never reached does not lose an earlier one. For
// the same reason an undo that is repeated goes no further back.
func (o Operator) lastPatch(pool string, named []string) string {
	ids := []string{""}
	for _, name := range named {
		if !o.Fleet.Chained(pool, name) {
			continue
		}
		progress := o.Fleet.Progress[name]
		ids = append(append(ids, progress.GetUndonePatch()), o.keptPatches(name)...)
		if _, d := o.Fleet.Decide(name, o.Tx.Now); o.patching(name) && !d.Finished {
			ids = append(ids, progress.GetPatch().GetId())
		}
	}
	return slices.MaxFunc(ids, fleet.ComparePatches)
}

func (o Operator) keptPatches(pool string) (ids []string) {
	for _, n := range o.Fleet.Members(pool) {
		ids = append(ids, fleet.KeptPatch(n))
	}
	return ids
}

// Survey asks nodes what a checked request would do, and returns the survey's id. It fills in the record's patches.
func (o Operator) Survey(req *pb.PatchPoolsRequest, survey *record.Survey) (id string, err error) {
	if id, survey.Patches, err = o.patchesFor(req); err != nil {
		return "", err
	}
	if len(survey.GetPatches()) == 0 {
		return "", status.Error(codes.FailedPrecondition, "no node has the patch yet, so an undo would only cancel it")
	}
	o.Tx.PutSurvey(id, survey)
	return id, nil
}

// Patch starts, cancels or undoes a patch, as a checked request says. Its response lacks the pools and their updaters.
func (o Operator) Patch(req *pb.PatchPoolsRequest) (resp *pb.PatchPoolsResponse, err error) {
	pools := PoolsOf(req)
	for _, pool := range pools {
		o.Tx.RequirePool(pool)
		if err := o.mayPatch(req, pool); err != nil {
			return nil, err
		}
	}
	var patches map[string]*pb.Patch
	if !req.GetCancel() {
		if _, patches, err = o.patchesFor(req); err != nil {
			return nil, err
		}
	}
	resp = &pb.PatchPoolsResponse{UnknownPackages: o.Fleet.NotInstalled(pools, sortedSet(req.GetPackages()))}
	if req.GetCancel() || req.GetUndo() {
		// Those pools wait only for these to finish, and would then take what has been given up.
		resp.AlsoCancelled = o.followers(pools)
	}
	changed := slices.Concat(pools, resp.GetAlsoCancelled())
	if !o.Scope.HasAll(changed) {
		return nil, o.Scope.Refuse("that would also cancel the patch of a pool that comes after yours, where `lockstep rollout pause` would not")
	}
	if len(changed) > maxPatchedPools {
		return nil, status.Errorf(codes.InvalidArgument, "that would change more than %d pools; name fewer at a time", maxPatchedPools)
	}
	for _, pool := range changed {
		if req.GetUndo() && patches[pool] == nil && slices.Contains(pools, pool) {
			resp.NothingToUndo = append(resp.NothingToUndo, pool)
		}
		_, d := o.Fleet.Decide(pool, o.Tx.Now)
		o.Tx.EditProgress(pool, func(p *record.Progress) {
			fleet.NotePatch(p, d)
			if p.Patch = patches[pool]; p.GetPatch() != nil {
				p.Reboot, p.RebootTime, p.UndonePatch = nil, nil, cmp.Or(p.GetPatch().GetUndo(), p.GetUndonePatch())
			}
		})
	}
	o.Tx.Audit(o.Name, text.Clip(describePatch(req, resp.GetAlsoCancelled()), 1024), changed...)
	return resp, nil
}

func (o Operator) mayPatch(req *pb.PatchPoolsRequest, pool string) error {
	switch {
	case req.GetCancel():
		// Part of the pools may have finished, and the command that started the patch should still cancel it.
		if !slices.ContainsFunc(req.GetPools(), func(name string) bool { return o.Fleet.Progress[name].GetPatch() != nil }) {
			return status.Errorf(codes.FailedPrecondition, "pool %s has no patch under way", pool)
		}
		return nil
	case req.GetUndo() && o.patching(pool):
		return nil
	case req.GetUndo():
		return o.checkNoTask(pool)
	}
	return cmp.Or(o.checkNoTask(pool), o.checkOrder(pool, PoolsOf(req)))
}

// checkNoTask refuses a pool that is busy with a rolling reboot or a patch. A reboot that every node has done may be replaced
// before its last step has passed.
func (o Operator) checkNoTask(pool string) error {
	progress := o.Fleet.Progress[pool]
	_, d := o.Fleet.Decide(pool, o.Tx.Now)
	switch {
	case progress.GetReboot() != nil && d.Reason != rollout.Complete:
		return status.Errorf(codes.FailedPrecondition,
			"pool %[1]s has a rolling reboot under way; wait for it, or run `lockstep rollout reboot %[1]s --cancel`", pool)
	case progress.GetPatch() != nil && (!d.Finished || o.Fleet.Followed(pool)):
		return status.Errorf(codes.FailedPrecondition,
			"pool %[1]s has a patch under way; wait for it, or run `lockstep rollout patch %[1]s --cancel`", pool)
	}
	return nil
}

// checkOrder refuses a patch that would let a pool take versions which a pool before it is trying, or has given up. Only pools
// that are named together share their versions.
func (o Operator) checkOrder(pool string, named []string) error {
	for _, other := range slices.Sorted(maps.Keys(o.Fleet.Head.Pools)) {
		if slices.Contains(named, other) || !o.Fleet.Chained(pool, other) || len(o.Fleet.Members(other)) == 0 {
			continue
		}
		progress := o.Fleet.Progress[other]
		_, d := o.Fleet.Decide(other, o.Tx.Now)
		before, busy := slices.Contains(o.Fleet.Downstream(other), pool), progress.GetPatch() != nil && !d.Finished
		after := slices.Contains(o.Fleet.Downstream(pool), other)
		together := "`lockstep rollout patch " + strings.Join(sortedSet(append([]string{other}, named...)), " ") + "`"
		if before || after {
			o.Tx.RequirePool(other)
		}
		switch {
		case before && busy, after && busy && o.patching(other):
			return status.Errorf(codes.FailedPrecondition, "pool %[1]s has a patch under way, whose versions pool %[2]s would not share; "+
				"wait for it, or run `lockstep rollout patch %[1]s --cancel` and then %[3]s", other, pool, together)
		case before && fleet.Doubted(progress) && !d.PatchPassed:
			return status.Errorf(codes.FailedPrecondition, "pool %s comes after %s, whose last patch was cancelled or undone; "+
				"patch them together, with %s", pool, other, together)
		}
	}
	return nil
}

// followers returns the other pools that come after some pools, and have a patch under way.
func (o Operator) followers(pools []string) (found []string) {
	for _, pool := range pools {
		for _, later := range o.Fleet.Downstream(pool) {
			if o.patching(later) && !slices.Contains(pools, later) {
				found = append(found, later)
			}
		}
	}
	return sortedSet(found)
}

func describePatch(req *pb.PatchPoolsRequest, alsoCancelled []string) string {
	action := "patch "
	switch {
	case req.GetCancel():
		action = "cancel the patch of "
	case req.GetUndo():
		action = "undo the patch of "
	}
	action += poolList(PoolsOf(req))
	if req.GetSecurity() {
		action += ", for security only"
	}
	if req.GetAllowIrreversible() {
		action += ", even where that cannot be rolled back"
	}
	if len(req.GetPackages()) > 0 {
		action += ": " + strings.Join(sortedSet(req.GetPackages()), ", ")
	}
	if len(alsoCancelled) > 0 {
		action += ", and cancel it in " + poolList(alsoCancelled)
	}
	return action
}

func poolList(pools []string) string {
	if len(pools) == 1 {
		return "pool " + pools[0]
	}
	return "pools " + strings.Join(pools, ", ")
}
